import evalsweep

RUN = "run --use-case u --model echo --summary"


def notes(evals, *words):
    return [run.get("note") for run in evals("query runs", *words).data]


def test_a_note_shows_with_its_sweep_and_runs_and_can_be_changed_or_removed(evals):
    evals.use_case()
    assert evals(RUN, "--note", " first, \x1b[1m☃ ").data["note"] == "first, \x1b[1m☃"
    assert notes(evals) == [evalsweep.load("latest").note] == ["first, \x1b[1m☃"]
    assert "\x1b" not in evals("query runs --format table").out
    for text in ("second", "thirds"):
        evals("sweep note --id latest --text", text)
        assert notes(evals) == [evals("sweep show").data["note"]] == [evals("sweep list").data[0]["note"]] == [text]
    evals("run --resume latest --note fourth")
    evals("rebuild")
    assert notes(evals) == ["fourth"]
    evals("sweep note --id latest --text ''")
    evals("rescore --run latest --note again")
    assert notes(evals) == ["again", None]
    assert evalsweep.run("u", model="echo", note="typed").runs[0].note == "typed"


def test_an_export_carries_the_latest_note_and_no_note_holds_a_key(evals, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-0123456789abcdef")
    evals.use_case()
    evals(RUN, "--note", f"with {key}")
    evals("sweep note --id latest --text", f"later, with {key}")
    evals("sweep export --id latest --output out.ndjson")
    evals("init --workspace other")
    evals("sweep merge --file out.ndjson --workspace other")
    assert notes(evals, "--workspace", "other")[0].startswith("later, with")
    assert not any(key.encode() in content for content in evals.files().values())


def test_a_long_note_is_refused_before_any_call(evals, served):
    evals.use_case()
    evals.fails("run --use-case u --model m --note", "x" * 1001, code="usage")
    assert not served.seen
