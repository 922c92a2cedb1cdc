import csv
import io
import json
import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from evalsweep.cli.output import terminal
from tests.support.driver import PROGRAM
from tests.support.platforms import needs_sh, needs_signals, needs_terminal
from tests.support.server import refusal

RUN = "run --use-case u --model echo"
RESULTS = "query results --run latest"


def on_terminal(line, typed=b"", columns=80):
    """The exit status, and what a person would see, without colours."""
    import pty

    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": str(columns), "TERM": "xterm"}
    with subprocess.Popen(
        [PROGRAM, *line.split()], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return child.returncode, re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).replace("\r\n", "\n")


def answered(evals, *texts):
    evals.use_case([{"id": f"c{n}", "input": text, "expected": "no"} for n, text in enumerate(texts)])
    return evals(RUN)


def test_global_flags_mean_the_same_anywhere(evals, tmp_path, monkeypatch):
    answered(evals, "a")
    monkeypatch.chdir(tmp_path)
    flags = "--workspace workspace --format csv --fields model,score --quiet"
    for line in (f"{flags} query runs", f"query {flags} runs", f"query runs {flags}"):
        assert evals(line).out == "model,score\r\necho,0.0\r\n"


def test_every_format_keeps_text_as_text(evals):
    texts = ["=1+1", "-5", "@x", 'a,"b"\nc', "a|b <script> [red]", "\x1b[2J"]
    answered(evals, *texts)
    assert [row["output"] for row in evals(f"{RESULTS} --format json").data] == texts
    for line in (f"{RESULTS} --format csv", f"{RUN} --format csv"):
        rows = sorted(csv.DictReader(io.StringIO(evals(line).out, newline="")), key=lambda row: row["case"])
        assert [row["output"] for row in rows] == ["'=1+1", "-5", "'@x", *texts[3:]]
    markdown = evals(f"{RESULTS} --format markdown --fields output").out.splitlines()
    assert markdown[5:] == ['| a,"b"<br>c |', r"| a\|b &lt;script&gt; \[red\] |", r"| \\x1b\[2J |"]
    table = evals(f"{RESULTS} --format table --fields output").out
    assert "[red]" in table and r"\x1b[2J" in table and "\x1b" not in table


def test_control_characters_in_a_list_are_listed_reasons(evals):
    evals.use_case([{"input": "a", "tags": ["x\x1b[2J"]}])
    table = evals("test-case list --format table --fields tags").out
    assert r"x\x1b[2J" in table and "\x1b" not in table


def test_following_next_gives_every_row_once(evals, tmp_path, monkeypatch):
    evals.use_case(25)
    for _ in range(3):
        evals(RUN)
    monkeypatch.chdir(tmp_path)
    for first, field, total in (
        (f"{RESULTS} --status pass", "case", 25),
        ("query runs --score-min 0 --since 1d --limit 2", "id", 3),
    ):
        line, rows = f"evals {first} --fields {field} --workspace workspace --json", []
        while line:
            assert "--json" in line
            page = evals(line.removeprefix("evals ")).envelope
            assert page["total"] == total > len(page["data"])
            line, rows = page["next"], rows + page["data"]
        assert rows == evals(f"{first.split(' --limit')[0]} --all --fields {field} --workspace workspace").data


def test_a_page_has_the_promised_fields_and_no_more(evals, served):
    evals.use_case(1)
    evals("run --use-case u --fail-under 0.5")
    result = (
        "run use_case model prompt case repeat status score output scores usage cost_usd latency_ms attempts cached"
    )
    assert list(evals(RESULTS).data[0]) == result.split()
    assert evals(f"{RESULTS} --fields model_id,usage.input_tokens").data == [
        {"model_id": "served-model", "usage.input_tokens": 10}
    ]
    run = "id use_case model prompt status score ci passed failed errors unscored cached cost_usd gate sweep started_at"
    assert list(evals("query runs").data[0]) == run.split()


def test_clipping_is_always_marked_and_can_be_turned_off(evals):
    long = "word " * 100 + "END"
    answered(evals, long)
    assert evals(RESULTS).data[0]["clipped"] is True
    assert evals(f"{RESULTS} --fields output").data == [{"output": long[:199] + "…", "clipped": True}]
    assert evals(f"{RESULTS} --fields case").data == [{"case": "c0"}]
    assert "clipped" in evals(f"{RESULTS} --format table").out
    for flag in ("--all", "--test-case c0"):
        assert evals(f"{RESULTS} {flag}").data[0]["output"] == long
        assert "END" in evals(f"{RESULTS} {flag} --format table").out


@pytest.mark.parametrize(
    ("line", "action", "code"),
    [
        ("qurey", "evals", "usage"),
        ("query", "query", "usage"),
        ("query runs --limt 1", "query.runs", "usage"),
        ("query runs --limit 0", "query.runs", "usage"),
        ("query runs --format xml", "query.runs", "usage"),
        ("query runs --fields scor", "query.runs", "unknown_field"),
        ("query results --format csv --run x", "query.results", "run_not_found"),
    ],
)
def test_a_mistake_gets_one_envelope_and_nothing_else(evals, line, action, code):
    done = evals(line, status=1)
    (envelope,) = done.lines
    assert list(envelope) == ["ok", "action", "code", "error", "suggestion", "retryable", "alternatives"]
    assert (envelope["action"], envelope["code"], done.err) == (action, code, "")


def test_a_bug_has_a_traceback_only_when_asked_and_never_a_key(evals, monkeypatch):
    def broken(*ignored):
        raise RuntimeError(f"saw {os.environ['MY_KEY']}")

    monkeypatch.setenv("MY_KEY", "plain-looking-value")
    monkeypatch.setattr("evalsweep.orchestrator.store.queries.Store.runs", broken)
    done = evals("query runs", status=2)
    assert (done.envelope["error"], done.err) == ("RuntimeError: saw ***", "")
    (trace,) = evals("query runs --verbose", status=2).warnings
    assert trace.startswith("Traceback") and "plain-looking" not in trace


def test_prose_wraps_between_words_and_commands_stay_whole():
    assert (
        terminal.wrapped("See it with `evals sweep list`, then stop.", 20)
        == "See it with\n`evals sweep list`,\nthen stop."
    )
    assert terminal.wrapped("The rest: evals query runs --offset 20", 20) == "The rest:\nevals query runs --offset 20"


def test_a_small_number_is_not_rounded_to_a_wrong_one():
    assert [terminal.formatted("score", value) for value in (0.9996, 1.0, 0.0004)] == ["0.9996", "1.000", "0.0004"]
    assert [terminal.formatted("cost_usd", value) for value in (0.00003, 0, None)] == ["$0.00003", "$0.00", "-"]


@needs_terminal
def test_a_terminal_gets_tables_and_json_when_asked(evals):
    evals.use_case([{"input": "[red]a\x1b[2J", "expected": "b"}])
    status, shown = on_terminal(RUN)
    assert status == 0 and "0.000" in shown and '"event"' not in shown
    assert r"[red]a\x1b[2J" in on_terminal(RESULTS)[1]
    assert "\x1b" not in on_terminal(f"{RESULTS} --format csv")[1]
    assert json.loads(on_terminal("query runs --nope --format json")[1])["code"] == "usage"


@needs_terminal
def test_a_terminal_gets_a_true_bar_and_a_gates_reason_once(evals):
    evals.use_case([{"input": f"q{n}", "expected": "no"} for n in range(7)])
    status, shown = on_terminal(f"{RUN} --fail-under 0.5", columns=200)
    reason = evals("sweep show").run["gate_detail"]["reason"]
    assert (status, shown.count(reason), "0/7" in shown, "/100" in shown) == (3, 1, True, False)
    assert " ".join(evals("sweep show --format table").out.split()).count(reason) == 1


def test_each_warning_of_validate_has_its_own_line(evals):
    evals("use-case create bar")
    warnings = evals("validate").data["warnings"]
    assert len(warnings) == 2
    assert set(warnings) < set(evals("validate --format table").out.splitlines())


def test_verbose_logs_each_attempt_without_its_texts_or_its_key(evals, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-value")
    evals.models(m=server.model(api_key_env="MY_KEY"))
    evals.use_case(2)
    refusals = [refusal(503, message="made-up-value", retry_after_ms=1)]
    server.respond = lambda request: refusals.pop() if request.prompt == "q0" and refusals else request.prompt
    done = evals("run --use-case u --verbose")
    calls = [event for event in done.events if event["event"] == "call"]
    assert sorted((call["attempt"], "code" in call) for call in calls) == [(1, False), (1, True), (2, False)]
    assert not re.search("made-up-value|q0", done.err)
    assert '"call"' not in evals("run --use-case u --no-cache").err
    evals.use_case([{"input": "q", "expected": "no"}])
    assert evals("run --use-case u --verbose --fail-under 1", status=3).warnings == []


@needs_terminal
def test_a_delete_asks_on_a_terminal(evals):
    evals.use_case()
    for typed, status in ((b"\n", 1), (b"y\n", 0)):
        found, shown = on_terminal("use-case delete --name u", typed)
        assert (found, "[y/N]" in shown, (evals.root / "use-cases/u").exists()) == (status, True, bool(status))


def test_an_ascii_locale_and_the_users_own_modules_change_nothing(evals):
    evals.use_case([{"id": "é", "input": "😀", "expected": "😀"}])
    for name in ("cli.py", "providers/__init__.py", "orchestrator/x.py"):
        evals.write(name, "raise SystemExit('the wrong module')")
    plain = os.environ | {"LC_ALL": "C", "PYTHONPATH": "."}
    assert evals.apart(RUN, env=plain).by_case["é"]["output"] == "😀"
    assert "'😀'" in evals.apart("use-case show --name 😀", env=plain, status=1).envelope["error"]


@needs_sh
def test_a_closed_standard_error_does_not_stop_a_run(evals):
    evals.use_case(1)
    done = subprocess.run(["sh", "-c", f'"$0" {RUN} --summary 2>&-', PROGRAM], capture_output=True, check=True)
    assert json.loads(done.stdout)["data"]["status"] == "passed"


def test_an_error_that_repeats_long_input_stays_short(evals):
    evals.use_case(1)
    assert len(evals("run --use-case", "x" * 3000, status=1).out) < 1200


def test_what_would_look_like_an_empty_success_is_refused(evals):
    evals.use_case(1)
    for line in ("query runs", "list use-cases", "sweep list", "validate"):
        assert evals.fails(f"{line} --workspace nope", code="bad_path")["path"].endswith("nope")
    evals.fails("run --use-case u --model echo --detach --output out.json", code="usage")
    assert evals("use-case create --name n --workspace new").data["created"]


def test_a_terminal_shows_what_each_scorer_gave(evals):
    evals.use_case(4, scorers=["exact", {"type": "contains", "name": "one", "value": "1"}])
    assert re.search(
        r"by exact +by one *\n.*\nr\w+ +1.000 +0.250", evals("run --use-case u --model echo --format table").out
    )
    assert "one: lacks" in evals("query results --run latest --format table").out


@pytest.mark.parametrize(
    ("line", "near"),
    [
        ("run --modle", ["--model"]),
        ("run --models", ["--model"]),
        ("run --use_case", ["--use-case"]),
        ("run --concurency", ["--concurrency"]),
        ("run --max", ["--max-cost"]),
        ("query runs --feilds", ["--fields"]),
        ("report --run", []),
        ("run --seed", []),
        ("run --force", []),
        ("run -x", []),
    ],
)
def test_a_wrong_flag_gets_a_suggestion_only_when_one_is_near(evals, line, near):
    envelope = evals.fails(line, code="usage")
    assert envelope["alternatives"] == near
    assert (near[0] if near else "--help") in envelope["suggestion"]


@pytest.mark.parametrize("field", ["outptu", "zzz"])
def test_a_wrong_field_lists_all_the_fields(evals, field):
    listed = evals.fails(f"query results --run latest --fields {field}", code="unknown_field")["suggestion"]
    assert {name.strip(",.") for name in listed.split()[3:]} == set(evals("describe query results").data["output"])


@needs_signals
def test_a_pause_in_the_middle_of_unbuffered_output_loses_none_of_it(evals):
    evals.use_case([{"id": "long", "input": "x" * 300_000}])
    process = evals.start("test-case show --id long", env=os.environ | {"PYTHONUNBUFFERED": "1"}, bufsize=0)
    first = process.stdout.read(1)  # the rest does not fit in the pipe, so the write is still under way
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.send_signal(signal.SIGCONT)
    assert json.loads(first + process.communicate()[0])["ok"]
