import asyncio
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from bdb import BdbQuit
from functools import partial

import anyio
import numpy as np
import pytest

import evalsweep
from evalsweep.cli.agent import catalogue
from evalsweep.cli.framework import registry
from tests.support.platforms import needs_rlimits, needs_signals
from tests.support.server import refusal

ROWS = [{"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}"} for n in range(8)]


def echo(messages, case):
    return messages[-1]["content"]


async def wrong_on_odd(messages, case):
    return "no" if int(case["id"][1:]) % 2 else case["input"]


def refused(code, *names, **options):
    with pytest.raises(evalsweep.EvalsError) as caught:
        evalsweep.run(*names, **options)
    assert (caught.value.code, bool(caught.value.suggestion)) == (code, True), caught.value
    return caught.value


def test_a_workspaces_use_case_runs_on_names_and_callables_and_the_commands_see_it(evals, served):
    evals.use_case(ROWS)
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}!")
    sweep = evalsweep.run("u", models=["m", wrong_on_odd], prompts=["v1", "v2"], repeat=2, workspace=".")
    scores = {(run.model, run.prompt): run.score for run in sweep.runs}
    assert scores == {("m", "v1"): 1, ("m", "v2"): 0, ("wrong_on_odd", "v1"): 0.5, ("wrong_on_odd", "v2"): 0.5}
    assert (len(served.seen), sweep.error, sweep.runs[0].gate, sweep.runs[0].judge_cost_usd) == (32, None, None, None)
    stored = evals(f"query runs --sweep {sweep.id}").data
    assert [(run["id"], tuple(run["ci"])) for run in stored] == [(run.id, run.ci) for run in sweep.runs]
    assert evalsweep.load("m/v1") == sweep.runs[0]

    found = evalsweep.compare(evalsweep.load("m/v1"), sweep.runs[1])
    printed = evals("compare runs --run-a m/v1 --run-b m/v2").data
    assert (found.verdict, found.delta, found.p_value) == ("worse", -1, printed["p_value"])
    assert evalsweep.compare("m/v2", "m/v1").verdict == "better"
    assert "wrong_on_odd" in evals("report --format html").out
    assert evals("rescore --run wrong_on_odd/v1").run["score"] == 0.5
    evals("sweep export --output sweep.ndjson")


async def test_cases_need_no_files_and_async_callables_run_on_the_callers_loop(evals):
    loop, seen = asyncio.get_running_loop(), []

    async def check(output, case, messages):
        seen.append((asyncio.get_running_loop() is loop, case["expected"], messages))
        return {"score": 0.75, "reason": "fine"}

    sweep = await evalsweep.arun(cases=ROWS[:1], prompt="{{ input }}", models=[echo], scorers=["exact", check])
    (run,) = sweep.runs
    assert (run.use_case, run.score, list(run.by_scorer)) == ("adhoc", 0.875, ["exact", "check"])
    assert seen == [(True, "q0", [{"role": "user", "content": "q0"}])]
    assert os.listdir(evals.root) == [".evals"]
    assert evalsweep.load("latest").id == run.id  # the store is read from a coroutine
    assert evalsweep.run(cases=ROWS, models=echo).runs[0].passed == 8


@pytest.mark.xdist_group("references")
def test_rows_are_flat_and_hold_the_variables_and_the_golden(evals):
    import pandas as pd

    frame = pd.DataFrame({"prompt": ["a", "b"], "n": np.array([1, 2]), "expected": ["a 1", None], "tags": ["x", "y"]})
    (run,) = evalsweep.run(cases=frame, prompt="{{ prompt }} {{ n }}", models="echo", repeat=2).runs
    table = pd.DataFrame(run.rows())
    assert list(table["status"]) == ["pass", "pass", "unscored", "unscored"]
    first = run.rows()[0]
    assert (first["vars.prompt"], first["n"], first["expected"], first["output"]) == ("a", 1, "a 1", "a 1")
    assert (first["prompt"], first["score.exact"], first["tags"]) == (run.prompt, 1, "x")
    assert not any(isinstance(value, list | dict) for row in run.rows() for value in row.values())


def test_callables_run_here_with_copies_of_their_inputs(evals, capsys):
    def app(messages, case, tools):
        print("asked", os.getpid(), tools, "expected" in case)
        case["items"].append("changed")
        return {"output": np.int64(len(case["items"])), "usage": {"input_tokens": 3, "output_tokens": 1}}

    sweep = evalsweep.run(cases=[{"input": "q", "items": [], "expected": "1"}], models=app, repeat=3, concurrency=1)
    assert (sweep.runs[0].passed, sweep.runs[0].rows()[0]["input_tokens"]) == (3, 3)
    assert capsys.readouterr() == (f"asked {os.getpid()} [] False\n" * 3, "")


def test_plain_callables_run_side_by_side_and_async_ones_keep_one_loop(evals):
    together, loops = threading.Barrier(4), set()

    async def remembers(messages, case):
        loops.add(asyncio.get_running_loop())
        return "x"

    assert not evalsweep.run(cases=ROWS, models=lambda messages, case: together.wait(30)).runs[0].errors
    for _ in range(2):
        evalsweep.run(cases=ROWS, models=[remembers, lambda turns, case: remembers([], case)])
    assert len(loops) == 1


def test_callables_with_one_name_stay_apart(evals, served):
    def says(text, messages, case):
        return text

    class Agent:
        async def __call__(self, messages, case):
            return "q3"

    m = {"m": lambda messages, case: "q4"}
    models = [lambda messages, case: "q0", lambda messages, case: "q1", partial(says, "q2"), Agent()]
    runs = evalsweep.run(cases=ROWS, models=models).runs + evalsweep.run(cases=ROWS, models=m).runs
    outputs = {run.model: run.rows()[0]["output"] for run in runs}
    assert outputs == {"lambda": "q0", "lambda-2": "q1", "says": "q2", "Agent": "q3", "m-2": "q4"}


def test_a_callable_can_judge_and_take_settings(evals):
    def judge(messages, case):
        return json.dumps({"reason": "ok", "pass": True})

    scorers = [{"type": "judge", "model": judge, "rubric": "Any"}, {"function": lambda o, c: 0, "weight": 3}]
    assert evalsweep.run(cases=ROWS, models=echo, scorers=scorers).runs[0].score == 0.25


def test_what_a_callable_raises_is_its_trials_error_with_keys_masked(evals, monkeypatch, caplog):
    monkeypatch.setenv("MY_API_KEY", "very-secret-value")

    def app(messages, case):
        acts = {"c0": lambda: sys.exit(1), "c1": lambda: {}["very-secret-value"], "c2": object}
        return acts.get(case["id"], lambda: case["input"])()

    def check(output, case):
        return pytest.fail("no") if case["id"] == "c3" else True

    sweep = evalsweep.run(cases=ROWS, models=app, scorers=check)
    assert (sweep.error.code, sweep.runs[0].errors, sweep.runs[0].passed) == ("trial_errors", 4, 4)
    assert "4 of 8 trials" in caplog.text
    assert "KeyError: '***'" in sweep.runs[0].rows()[1]["reason"]
    assert not any(b"very-secret-value" in content for content in evals.files().values())
    with pytest.raises(AssertionError, match=r"(?s)4 of 8 trials ended in an error.*case c0: app failed"):
        sweep.assert_passed()


def test_quitting_the_debugger_ends_the_calls(evals):
    calls = []

    def app(messages, case):
        calls.append(case)
        raise BdbQuit

    refused("debugger_quit", cases=ROWS, models=app, concurrency=1)
    assert len(calls) == 1


def test_a_failed_gate_is_a_value(evals):
    sweep = evalsweep.run(cases=ROWS, models=[echo, wrong_on_odd], fail_under=0.9)
    assert ([run.gate for run in sweep.runs], sweep.error) == (["passed", "failed"], None)
    with pytest.raises(AssertionError) as caught:
        sweep.assert_passed()
    assert sweep.runs[1].gate_detail.reason in str(caught.value)
    assert "case c1: exact: expected 'q1', got 'no'" in str(caught.value)
    evalsweep.run(cases=ROWS, models=wrong_on_odd, fail_under=0.5).assert_passed()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cases": ROWS, "models": wrong_on_odd, "repeat": 2}, "(?s)8 of 16 failed.*and 3 more"),
        ({"cases": [{"input": "q"}], "models": echo}, "1 of 1 had no golden or scorer"),
        ({"cases": ROWS, "models": echo, "dry_run": True}, "The sweep is planned"),
    ],
)
def test_with_no_gate_every_case_must_pass(evals, options, reason):
    with pytest.raises(AssertionError, match=reason):
        evalsweep.run(**options).assert_passed()


def test_an_edited_callable_or_prompt_is_seen_to_differ(evals):
    first = evalsweep.run(cases=ROWS, models={"app": echo}, scorers=lambda output, case: True).runs[0]
    again = evalsweep.run(cases=ROWS, models={"app": wrong_on_odd}, scorers=lambda output, case: False).runs[0]
    assert {"endpoint", "scorers"} <= set(evalsweep.compare(first, again).differs)
    chat = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "{{ input }}"}]
    other = evalsweep.run(cases=ROWS, prompt=chat, models=echo).runs[0]
    assert (other.passed, other.prompt != first.prompt) == (8, True)


def test_cases_under_a_use_cases_name_take_its_settings_but_not_its_goldens(evals):
    evals.use_case(ROWS, prompt="{{ input }}!", scorers=["contains"])
    evals.write("use-cases/u/golden/c0.md", "other")
    (run,) = evalsweep.run("u", cases=ROWS[:2], models="echo").runs
    assert (run.passed, run.partial, run.prompt) == (2, True, "v1")


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("usage", {"repeats": 2}),
        ("usage", {"repeat": 0}),
        ("usage", {"fail_under": 80}),
        ("usage", {"max_cost": float("nan")}),
        ("usage", {"tag": []}),
        ("usage", {"models": [3]}),
        ("usage", {"models": lambda messages: ""}),
        ("usage", {"scorers": [lambda output, case, other: 1]}),
        ("usage", {"prompt": "v1"}),
        ("usage", {"prompt": ["v1", "v2"]}),
        ("usage", {"prompt": "x", "prompts": ["v1"]}),
        ("usage", {"fast": True, "thorough": True}),
        ("usage", {"models": echo, "cluster": "local"}),
        ("usage", {"scorers": echo, "detach": True}),
        ("usage", {"cases": "cases.csv"}),
        ("batch_unsupported", {"models": echo, "batch": True}),
        ("unknown_price", {"max_cost": 1}),
        ("model_not_found", {"models": "mm"}),
        ("prompt_not_found", {"prompts": "v9"}),
        ("unknown_scorer", {"scorers": ["exakt"]}),
        ("unknown_scorer", {"scorers": [{"type": "callable", "function": "x"}]}),
        ("undefined_variable", {"prompt": "{{ inptu }}"}),
        ("invalid_template", {"prompt": "{{ input"}),
        ("no_cases", {"cases": []}),
        ("invalid_case", {"cases": ["q"]}),
        ("invalid_case", {"cases": [{"input": object()}]}),
        ("duplicate_id", {"cases": [ROWS[0], ROWS[0]]}),
        ("bad_path", {"output": "."}),
    ],
)
def test_bad_input_is_refused_before_any_call(evals, served, code, options):
    evals.use_case()
    refused(code, "u", **{"models": "m"} | options)
    assert (served.seen, evals("sweep list").data) == ([], [])


def test_cases_with_no_input_are_told_to_give_a_prompt(evals):
    rows = [{"question": "a", "expected": "a"}]
    assert "prompt='{{ question }}'" in refused("undefined_variable", cases=rows, models="echo").suggestion
    assert evalsweep.run(cases=rows, models="echo", prompt="{{ question }}").runs[0].score == 1


def test_errors_are_the_commands_own(evals, served):
    evals.use_case()
    error, printed = refused("use_case_not_found", "uu"), evals.fails("run --use-case uu", code="use_case_not_found")
    assert (error.message, error.suggestion, error.alternatives) == (printed["error"], printed["suggestion"], ["u"])
    assert pickle.loads(pickle.dumps(error)).code == error.code
    served.respond = lambda request: refusal(401)
    refused("auth_failed", "u")
    with pytest.raises(evalsweep.EvalsError, match="no run 'r0'"):
        evalsweep.load("r0", workspace=evals.root / "use-cases")


def test_every_flag_of_run_is_a_keyword():
    flags = {param.opts[0][2:].replace("-", "_") for param in catalogue.own_params(registry.commands()["run"])}
    assert flags - set(evalsweep.Options.__annotations__) == {"use_case"}


def test_a_dry_run_a_file_and_a_detached_run(evals, served):
    evals.use_case()
    planned = evalsweep.run("u", dry_run=True)
    assert (planned.estimate.calls, planned.runs, served.seen, "3 calls" in repr(planned)) == (3, [], [], True)
    evalsweep.run("u", output="out.json", fail_under=1)
    saved = json.loads((evals.root / "out.json").read_text())
    assert (len(saved["results"]), saved["ok"], saved["data"]["runs"][0]["gate"]) == (3, True, "passed")
    assert evals(f"sweep wait --id {evalsweep.run('u', detach=True).id}").run["cached"] == 3


@needs_signals
def test_ctrl_c_keeps_the_calls_in_flight_and_a_resume_makes_the_rest(evals, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = []

    async def app(messages, case):
        calls.append(case["id"])
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await anyio.sleep(1)
        return case["input"]

    with pytest.raises(KeyboardInterrupt) as caught:
        evalsweep.run(cases=ROWS, models=app, concurrency=1)
    stopped = evalsweep.load("latest")
    assert (stopped.status, stopped.passed) == ("interrupted", 3)
    assert f"resume='{stopped.sweep}'" in caught.value.__notes__[0]
    assert "evalsweep.run(" in evals.fails("run --resume latest", code="callable_missing")["suggestion"]
    assert evalsweep.run(resume="latest", models=app).runs[0].passed == len(calls) == 8


async def test_cancelling_arun_keeps_the_calls_in_flight(evals):
    async def app(messages, case):
        task.cancel()
        await asyncio.sleep(1)
        return case["input"]

    task = asyncio.create_task(evalsweep.arun(cases=ROWS, models=app, concurrency=1))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (evalsweep.load("latest").passed, evalsweep.load("latest").status) == (1, "interrupted")


def test_a_sweep_shows_as_a_table_in_which_text_stays_text(evals):
    sweep = evalsweep.run(cases=ROWS, models={"<b>\x1b": echo})
    assert repr(sweep).splitlines()[1].split()[2:5] == ["<b>\\x1b", sweep.runs[0].prompt, "1.000"]
    assert "<td>&lt;b&gt;\\x1b</td>" in sweep._repr_html_()


STATE = """
import asyncio, csv, gc, logging, os, resource, signal, sys, threading, warnings
def state():
    return [
        [name for name, module in sys.modules.items() if module is None], list(sys.path), gc.get_threshold(),
        signal.getsignal(signal.SIGINT), threading.active_count(), dict(os.environ), logging.root.handlers[:],
        csv.field_size_limit(), resource.getrlimit(resource.RLIMIT_NOFILE), warnings.filters[:], os.listdir(),
    ]
before = state()
import evalsweep
assert not [name for name in sys.modules if name.startswith("evalsweep.")]
from evalsweep import *
assert not (changed := [now for then, now in zip(before, state()) if then != now]), changed
"""


@needs_rlimits
def test_importing_changes_nothing_and_prints_nothing(evals):
    done = subprocess.run([sys.executable, "-c", STATE], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_callables_named_scores_can_be_gated_and_it_gets_a_transforms_data(evals):
    evals.write("parts.py", "def words(output, case):\n    return output.split()\n")
    scorer = {"function": lambda words, case: {"two": len(words) == 2, "none": 0}, "transform": "parts.py:words"}
    sweep = evalsweep.run(cases=[{"input": "a b"}], models=echo, scorers=scorer, at_least={"scorer.two": 1})
    assert (sweep.runs[0].gate, sweep.runs[0].score) == ("passed", 0.5)
