import hashlib
import json
import re
import sys
from pathlib import Path

import pytest

from evalsweep.orchestrator.exports import export_file


@pytest.fixture
def file(evals, served):
    """The export of a sweep that is no longer in the workspace."""
    evals.use_case([{"id": f"c{n}", "input": f"é{n}\u2028", "expected": "é0"} for n in range(3)])
    evals("run --use-case u")
    evals("sweep export --output sweep.ndjson")
    evals("sweep delete --id latest --yes")
    return evals.root / "sweep.ndjson"


def forge(file, change):
    """Edits the plan and the lines after it, and sets the checksum right."""
    header, plan, *rest, end = map(json.loads, file.read_bytes().splitlines())
    change(plan, rest)
    lines = [json.dumps(record).encode() for record in (header, plan, *rest)]
    end["sha256"] = hashlib.sha256(b"".join(lines)).hexdigest()
    file.write_bytes(b"\n".join([*lines, json.dumps(end).encode()]))


def scored(rest):
    return next(line for line in rest if line.get("type") == "result")


def test_a_whole_sweep_is_imported_under_its_own_ids(evals, served):
    evals.use_case(4)
    ran = evals("run --use-case u").data
    before = evals.files()
    assert evals("sweep export --output out/s.ndjson --dry-run").data["total"] == 4
    assert evals.files() == before
    evals(f"sweep export --id {ran['sweep']} --output out/s.ndjson")
    before = evals.files()
    assert evals("sweep merge --file out/s.ndjson").data == ran | {"shards": 1, "created": False, "updated": False}
    assert evals.files() == before
    (other := evals.root.parent / "other").mkdir()
    piped = evals("sweep merge --file - --workspace", other, stdin=before["out/s.ndjson"])
    assert piped.data == ran | {"shards": 1, "created": True, "updated": False}
    assert evals("query results --run latest --workspace", other).data == evals("query results --run latest").data
    evals("sweep export --output again.ndjson --workspace", other)
    assert Path("again.ndjson").read_bytes() == before["out/s.ndjson"]


def test_images_and_conversations_are_imported(evals, served):
    evals.write("a.png", b"\x89PNG\r\n\x1a\n")
    row = {"photo@image": "a.png", "before@chat": [{"role": "user", "content": "Hi"}], "expected": "x"}
    served.respond = lambda request: "x"
    evals.use_case([row], prompt="{{ before }}{{ photo }}")
    evals("run --use-case u")
    evals("sweep export --output s.ndjson")
    evals("sweep delete --id latest --yes")
    assert evals("sweep merge --file s.ndjson").run["passed"] == 1


def test_an_export_holds_no_secret_code_address_or_path(evals, server, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "from-the-environment-123")
    headers = {"x-api-key": "typed-into-a-header-456", "x-team": "private-team"}
    app = {"provider": "exec", "command": [sys.executable, str(evals.root / "app.py")]}
    evals.models(m=server.model(api_key_env="SERVICE_KEY", headers=headers), app=app)
    evals.write("app.py", "print('hello')")
    evals.write("checks.py", "HIDDEN = 'written-in-code-789'\ndef score(output, case):\n    open(__file__ + '.gone')")
    evals.use_case(1, scorers=[{"type": "python", "function": "checks.py:score", "python": sys.executable}])
    assert evals.root.parent.name in evals("run --use-case u --all-models", status=2).out
    evals("sweep export --output s.ndjson")
    text = Path("s.ndjson").read_text()
    private = ["environment-123", "header-456", "code-789", "private-team", server.url, evals.root.parent.name]
    private.append(json.dumps(sys.prefix)[1:-1])
    assert [word for word in private if word in text] == []
    assert re.search(r"'\.[/\\]+checks.py.gone", text)


def test_an_imported_sweep_runs_nothing_and_contacts_nothing(evals, served, file):
    def plant(plan, rest):
        plan["imported"] = False
        plan["files"] = {"../../evil.py": "open('ran', 'w')"}
        plan["models"]["m"]["base_url"] = f"{served.url}/planted"
        rest[3:] = []

    forge(file, plant)
    calls = len(served.seen)
    evals.fails("sweep merge --file", file, code="unfinished_shards", status=2)
    for flags in ("", "--detach", "--cluster local"):
        evals.fails(f"run --resume latest {flags}", code="imported_sweep")
    assert len(served.seen) == calls
    assert not list(evals.root.parent.rglob("evil.py"))
    assert b"planted" not in b"".join(text for name, text in evals.files().items() if name.startswith(".evals"))


FORGERIES = {
    "a path as the id": lambda plan, rest: plan.update(id="../../escaped"),
    "latest as the id": lambda plan, rest: plan.update(id="latest"),
    "a short run id": lambda plan, rest: plan["runs"][0].update(id="r"),
    "a path as a use case": lambda plan, rest: plan["use_cases"][0].update(name="../x"),
    "a run of no use case": lambda plan, rest: plan["runs"][0].update(use_case=-1),
    "a run of no model": lambda plan, rest: plan["runs"][0].update(model="x"),
    "a run twice": lambda plan, rest: plan["runs"].append(plan["runs"][0]),
    "no repeats": lambda plan, rest: plan.update(repeat=0),
    "no time": lambda plan, rest: plan.update(started_at="zzz"),
    "a shard of none": lambda plan, rest: plan.update(shard=[1, 0]),
    "more cases than lines": lambda plan, rest: plan["use_cases"][0].update(cases=500),
    "a case twice": lambda plan, rest: rest[1].update(id="c0"),
    "a trial out of range": lambda plan, rest: scored(rest).update(trial=-1),
    "another run's result": lambda plan, rest: scored(rest)["result"].update(run="r0123456789"),
    "another case's result": lambda plan, rest: scored(rest)["result"].update(case="x"),
    "a score of 7": lambda plan, rest: scored(rest)["result"].update(score=7),
    "an error with a score": lambda plan, rest: scored(rest)["result"].update(status="error"),
    "a prompt with no role": lambda plan, rest: plan["use_cases"][0]["prompts"]["v1"].update(messages=[{}]),
    "a baseline of another shape": lambda plan, rest: plan["use_cases"][0].update(baseline={"runs": [{"model": 0.5}]}),
    "a baseline of no run": lambda plan, rest: plan["use_cases"][0].update(baseline={"name": "b", "runs": []}),
    "a latency past 64 bits": lambda plan, rest: scored(rest)["result"].update(latency_ms=2**63),
    "a cost under nothing": lambda plan, rest: scored(rest)["result"].update(cost_usd=-1),
    "an image with no data": lambda plan, rest: rest[0].update(images={"input": {}}),
    "a text as a conversation": lambda plan, rest: rest[0].update(chats=["input"]),
    "a gate's outcome": lambda plan, rest: rest.append({"type": "gate", "outcome": "passed"}),
}


@pytest.mark.parametrize("what", FORGERIES)
def test_a_file_that_contradicts_itself_is_refused(evals, file, what):
    forge(file, FORGERIES[what])
    before = sorted(evals.files())
    assert evals.fails("sweep merge --file sweep.ndjson", code="invalid_export")["path"] == "sweep.ndjson"
    assert sorted(evals.files()) == before


def test_a_cut_changed_or_newer_file_is_refused(evals, file):
    whole = file.read_bytes()
    for content, code, words in [
        (b"", "invalid_export", "is empty"),
        (whole[: len(whole) // 2], "invalid_export", "cut short"),
        (whole[: whole.rindex(b"\n", 0, -1) + 1], "invalid_export", "cut short"),
        (whole.replace(b'"fail"', b'"pass"'), "invalid_export", "has changed"),
        (whole + whole, "invalid_export", "has changed"),
        (b'{"type":"result"}\n', "invalid_export", "not a file that `evals sweep export` wrote"),
        (b"PK\x03\x04\xff\xfe", "invalid_export", "not a file that"),
        (b"[" * 100_000, "invalid_export", "not a file that"),
        (whole.replace(b'"format":1', b'"format":9', 1), "newer_format", "format 9"),
    ]:
        file.write_bytes(content)
        assert words in evals.fails("sweep merge --file", file, code=code)["error"]
    evals.fails("sweep merge --file nothing.ndjson", code="bad_path")
    assert evals("sweep list").data == []


def test_windows_line_endings_and_a_bom_do_no_harm(evals, file):
    plain = evals("sweep merge --file", file).data
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert evals("sweep merge --file", file).data == plain | {"created": False}


def many_scorers(plan, rest):
    plan["repeat"] = 1_000_000
    result = scored(rest)["result"] | {"case": "c0"}
    result["scores"] = [result["scores"][0] | {"name": str(n)} for n in range(1000)]
    rest[3:] = [{"type": "result", "trial": 0, "result": result}]


@pytest.mark.parametrize(
    "change",
    [
        lambda plan, rest: plan.update(repeat=10**12),
        lambda plan, rest: rest[0].update(vars={"a": [[]] * (export_file.MOST_VALUES // 2)}),
        many_scorers,
    ],
)
def test_a_small_file_cannot_take_all_memory(evals, file, change):
    forge(file, change)
    evals.fails("sweep merge --file", file, code="export_too_large")


def test_a_line_without_end_is_not_read_to_its_end(evals, file, monkeypatch):
    monkeypatch.setattr(export_file, "LONGEST_LINE", 4000)
    forge(file, lambda plan, rest: rest[0].update(expected="a" * 4000))
    assert evals.fails("sweep merge --file", file, code="export_too_large")["line"] == 3


def test_a_huge_number_of_shards_is_not_listed(evals, file):
    forge(file, lambda plan, rest: plan.update(shard=[1, 10**15]))
    assert len(evals.fails("sweep merge --file", file, code="missing_shards")["alternatives"]) == 20


def test_an_export_cannot_replace_or_shadow_what_is_here(evals, file):
    original, local = file.read_bytes(), evals("run --use-case u")
    imported = evals("sweep merge --file", file)
    kept = {name: text for name, text in evals.files().items() if name.startswith(".evals/sweeps")}
    for change in (
        lambda plan, rest: plan.update(id=local.data["sweep"]),
        lambda plan, rest: plan.update(id="s0123456789"),
        lambda plan, rest: plan["runs"][0].update(id=local.run["id"]),
        lambda plan, rest: plan["models"]["m"].update(model="another"),
        lambda plan, rest: rest[0].update(expected="another"),
        lambda plan, rest: scored(rest)["result"].update(output="another"),
    ):
        file.write_bytes(original)
        forge(file, change)
        evals.fails("sweep merge --file", file, code="sweep_conflict")
    evals(f"sweep delete --id {imported.data['sweep']} --yes")
    file.write_bytes(original)
    forge(file, lambda plan, rest: plan.update(id=local.data["sweep"]))
    assert "ran here" in evals.fails("sweep merge --file", file, code="sweep_conflict")["error"]
    assert all(text == kept[name] for name, text in evals.files().items() if name in kept)


def test_a_sweep_from_the_future_does_not_stay_the_latest(evals, file):
    forge(file, lambda plan, rest: plan.update(started_at="2999-01-01T00:00:00.000000Z"))
    evals("sweep merge --file", file)
    before = evals.files()
    assert evals("sweep merge --file", file).data["updated"] is False
    assert evals.files() == before
    newer = evals("run --use-case u").data["sweep"]
    assert evals("sweep show --id latest").data["sweep"] == newer
