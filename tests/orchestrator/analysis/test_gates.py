import json
import shutil

import pytest

from tests.support.scripted import rows, run_all, script

PATH = "use-cases/u/baselines/main.json"


@pytest.fixture
def pinned(evals, server):
    """Twenty cases, all passed in the baseline `main`."""
    evals.use_case(20)
    script(evals, server, good=[], slip=[0], five=range(5), six=range(6), bad=range(12), ill=[], broken={"ill": [0]})
    run = evals("run --use-case u --model good").run
    evals("baseline set --run latest --name main")
    return run


def gate(evals, flags, status):
    run = evals(f"run --use-case u --summary {flags}", status=status).run
    assert run["gate"] == ("failed" if status else "passed")
    return run["gate_detail"]


def test_only_a_significant_drop_fails_and_a_pass_says_what_it_could_have_missed(evals, pinned):
    failed = gate(evals, "--model six --baseline main", 3)
    assert failed["reason"] == "The run is significantly worse than baseline main (-0.3, p = 0.031)."
    assert (failed["baseline_run"], failed["regressed_cases"][0]) == (pinned["id"], "c0")
    passed = gate(evals, f"--model five --baseline {pinned['id'][:6]}", 0)
    assert passed["could_miss"] == -passed["ci"][0] == pytest.approx(0.491, abs=0.002)
    assert passed["reason"].endswith("a drop of up to 0.491 could have been missed.")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--model six --tolerance 0.3", 0),
        ("--model six --tolerance 0.29", 3),
        ("--model slip --strict", 3),
        ("--model good --strict", 0),
        ("--model good --require-noninferior 0.1", 3),
        ("--model good --require-noninferior 0.2", 0),
        ("--model slip --fail-under 0.96", 3),
        ("--model good --limit 17", 3),
        ("--model good --limit 18", 0),
        ("--model ill", 2),
    ],
)
def test_the_settings_of_a_gate(evals, pinned, flags, status):
    assert gate(evals, f"--baseline main {flags}", status)["reason"].endswith(".")


def test_edited_cases_are_not_in_common(evals, pinned):
    evals.use_case(rows(20, input=lambda n: f"Say q{n}")[:3] + rows(20)[3:])
    assert "(3 edited)" in gate(evals, "--model good --baseline main", 3)["reason"]


def test_several_runs_are_corrected_with_holm(evals, server, pinned):
    script(evals, server, good=[], six=range(6), other=range(6, 12), bad=range(12))
    done = evals("run --use-case u --model good,six,other,bad --baseline main --no-cache", status=3)
    outcomes = [(run["gate"], run["gate_detail"]["p_holm"]) for run in done.data["runs"]]
    assert outcomes == [("passed", 1), ("passed", 0.0625), ("passed", 0.0625), ("failed", 0.0004882812)]
    assert ["only by the correction for 3 gated runs" in warning for warning in done.warnings] == [True, True]


def test_a_floor_is_compared_unrounded_and_without_float_error(evals, server):
    evals.use_case(3)
    script(evals, server, m=[0])
    assert gate(evals, "--fail-under 0.666667", 3)["reason"] == "The score 0.6666667 is under 0.666667."
    assert gate(evals, "--fail-under 0", 0)["reason"] == "The score 0.667 is at least 0."
    scorers = [{"type": "exact", "weight": 0.7}, {"type": "exact", "value": "other", "weight": 0.3}]
    evals.use_case(rows(4)[1:], scorers=scorers)
    assert gate(evals, "--fail-under 0.7", 0)["reason"] == "The score 0.7 is at least 0.7."


def test_errors_and_missing_scores_never_pass(evals, server):
    evals.use_case(4)
    script(evals, server, m=[], broken={"m": [0, 1]})
    run = evals("run --use-case u --fail-under 0.5", status=2).run
    assert (run["score"], run["errors"], run["gate"]) == (1.0, 2, "failed")
    evals.fails("baseline set --run latest --name main", code="partial_run")
    script(evals, server, m=[])
    assert "2 errored" in gate(evals, "--baseline " + run["id"], 3)["reason"]
    assert evals(f"run --resume {evals('query runs').data[1]['sweep']}").run["gate"] == "passed"
    evals.use_case([{"id": "c", "input": "q1"}])
    assert "no score" in gate(evals, "--fail-under 0", 3)["reason"]


@pytest.mark.parametrize("scorer", ["float('nan')", "7"])
def test_a_scorer_that_returns_no_share_fails_the_gate(evals, served, scorer):
    evals.write("checks.py", f"def score(output, case):\n    return 1.0 if case['id'] == 'c0' else {scorer}\n")
    evals.use_case(2, scorers=[{"type": "python", "function": "checks.py:score"}])
    assert "error" in gate(evals, "--fail-under 0.1", 2)["reason"]


def test_cached_replies_and_changed_scorers_warn(evals, pinned):
    assert "cached" in evals("run --use-case u --model good --baseline main").warnings[0]
    assert evals("run --use-case u --model good --baseline main --no-cache").warnings == []
    evals.use_case(20, scorers=[{"type": "exact", "ignore_case": True}])
    assert "scorers" in evals("rescore --run latest --baseline main").warnings[0]


def test_latest_is_the_whole_run_before_this_one(evals, pinned):
    evals("run --use-case u --model bad --limit 3")
    for _ in range(2):
        assert gate(evals, "--model bad --baseline latest --idempotency-key k", 3)["baseline_run"] == pinned["id"]
    assert gate(evals, "--model bad --baseline latest", 3)["baseline_run"] == pinned["id"]
    evals("run --use-case u --model bad")
    assert gate(evals, "--model bad --baseline latest", 0)["delta"] == 0


def test_each_model_is_held_to_its_own_run_in_an_earlier_sweep(evals, server):
    evals.use_case(8)
    script(evals, server, a=[], b=range(8))
    before = run_all(evals)
    for name in (evals("query runs").data[0]["sweep"], "latest"):
        after = run_all(evals, f"--baseline {name}")
        assert [run["gate_detail"]["baseline_run"] for run in after.values()] == [run["id"] for run in before.values()]
        before = after


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--baseline mian", "baseline_not_found"),
        ("--baseline ../../u/baselines/main", "baseline_not_found"),
        ("--baseline main --use-case other", "baseline_not_found"),
        ("--baseline latest --use-case other", "baseline_not_found"),
        ("--baseline ''", "usage"),
        ("--strict", "usage"),
        ("--tolerance 0 --fail-under 0.5", "usage"),
        ("--require-noninferior 0.1", "usage"),
        ("--baseline main --strict --tolerance 0.1", "usage"),
    ],
)
def test_a_gate_that_could_not_work_fails_before_any_call(evals, server, pinned, flags, code):
    evals.use_case(2, "other")
    evals.fails(f"run --use-case u --model bad {flags}", code=code)
    assert len(server.seen) == 20


def test_a_gate_can_live_in_the_config_and_flags_beat_it(evals, pinned):
    evals.use_case(20, gate={"baseline": "main", "tolerance": 0.4})
    gate(evals, "--model six", 0)
    gate(evals, "--model six --tolerance 0", 3)
    gate(evals, "--model slip --strict", 3)
    assert "gate" not in evals("run --use-case u --model bad --baseline none").run


def test_a_resumed_sweep_keeps_the_baseline_that_it_began_with(evals, server, pinned):
    gate(evals, "--model ill --baseline main", 2)
    evals("baseline delete --name main --yes")
    script(evals, server, ill=[0])
    assert evals("run --resume latest").run["gate_detail"]["regressed"] == 1


@pytest.mark.parametrize(
    "saved", [lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: json.dumps(json.loads(text), indent=4)]
)
def test_a_baseline_works_in_a_fresh_clone_however_it_was_saved(evals, pinned, saved):
    text = (evals.root / PATH).read_text()
    assert len(text.splitlines()) == 31 and len(text) < 900
    evals.write(PATH, saved(text))
    assert evals("baseline set --run latest --name main").data["created"] is False
    shutil.rmtree(evals.root / ".evals")
    assert [(row["name"], row["score"], row["cases"]) for row in evals("baseline list").data] == [("main", 1, 20)]
    gate(evals, "--model bad --baseline main", 3)


def test_ids_groups_and_fractions_survive_the_file(evals, server):
    cases = rows(3, id=["001", 'é "x"\n', "1.10"].__getitem__, group=lambda n: "g")
    evals.use_case(cases, scorers=[{"type": "exact"}, {"type": "exact", "value": "other", "weight": 2}])
    script(evals, server, m=[])
    evals("run --use-case u")
    evals("baseline set --run latest --name main")
    detail = gate(evals, "--baseline main --strict", 0)
    assert (detail["cases"], detail["groups"], detail["delta"]) == (3, 1, 0)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('"format": 1', '"format": 2', "newer_format"),
        ('    "c1"', '<<<<<<< HEAD\n    "c1"', "invalid_json"),
        ("[1.0", "[7", "invalid_baseline"),
        ('"format": 1,', "", "invalid_baseline"),
    ],
)
def test_an_unreadable_baseline_is_refused_by_name(evals, pinned, old, new, code):
    evals.write(PATH, (evals.root / PATH).read_text().replace(old, new))
    assert evals.fails("run --use-case u --model good --baseline main", code=code)["path"] == PATH
    evals("baseline set --run latest --name main --force", status=int(code == "newer_format"))


def test_setting_and_deleting(evals, pinned):
    evals("run --use-case u --model slip")
    before = evals.files()
    evals.fails("baseline set --run latest --name main", code="already_exists")
    evals.fails("baseline set --run latest --name latest", code="usage")
    evals.fails("baseline set --run latest --name ../x", code="invalid_name")
    evals.fails("baseline delete --name main", code="confirmation_required")
    evals("baseline set --run latest --name main --force --dry-run")
    assert evals.files() == before
    evals("baseline set --run latest --name main --force")
    changed = set(evals.files()[PATH].splitlines()) - set(before[PATH].splitlines())
    assert sorted(line.split(b'"')[1] for line in changed) == [b"c0", b"model", b"run", b"started_at"]
    evals("run --use-case u --model good --limit 2")
    evals.fails("baseline set --run latest --name few", code="partial_run")
    assert evals("baseline set --run latest --name few --partial").data["partial"] is True
    evals("baseline delete --name main --yes")
    assert [row["name"] for row in evals("baseline list").data] == ["few"]
