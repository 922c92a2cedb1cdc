"""The user's own functions and commands, as scorers and as models."""

import json
import os
import signal
import sys

import pytest
from filelock import FileLock, Timeout

from evalsweep.providers.records import ModelSpec
from evalsweep.providers.usercode.apps import files_of
from tests.support.driver import until
from tests.support.platforms import needs_fork, needs_sh, needs_signals

PYTHON = {"type": "python", "function": "checks.py:score"}
EXEC = {"type": "exec", "command": [sys.executable, "check.py"]}
APP = {"provider": "python", "function": "app.py:call"}
RUN = "run --use-case u --model echo"


def rows(*inputs):
    return [{"id": text, "input": text, "expected": text} for text in inputs]


def field(done, name):
    return {case: result[name] for case, result in done.by_case.items()}


def is_held(path):
    """A lock is free as soon as its holder is dead, whether or not anyone has collected the body."""
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


HOLD = """
import filelock, pathlib, time
def hold(name):
    lock = filelock.FileLock(name + ".lock")
    lock.acquire()
    pathlib.Path(name + ".held").touch()
    time.sleep(120)
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_what_a_python_scorer_may_return(evals, kind):
    wanted = {
        "True": ("pass", 1.0),
        "False": ("fail", 0.0),
        "0.5": ("pass", 0.5),
        "0.49": ("fail", 0.49),
        "{'score': 0.9, 'pass': False, 'reason': 'why'}": ("fail", 0.9),
        "{'pass': True}": ("pass", 1.0),
        "float('nan')": ("error", None),
        "7": ("error", None),
        "-0.1": ("error", None),
        "None": ("error", None),
        "'yes'": ("error", None),
        "{'score': 1, 'pass': 'false'}": ("error", None),
        "{'score': 1, 'passed': False}": ("error", None),
        "object()": ("error", None),
        "1 / 0": ("error", None),
    }
    evals.write("checks.py", f"{kind} score(output, case):\n    return eval(output)\n")
    evals.use_case(rows(*wanted), scorers=[PYTHON])
    done = evals(RUN, status=2)
    assert {case: (result["status"], result["score"]) for case, result in done.by_case.items()} == wanted
    assert "checks.py:2: ZeroDivisionError" in done.by_case["1 / 0"]["error"]["message"]
    assert done.by_case["{'score': 0.9, 'pass': False, 'reason': 'why'}"]["scores"][0]["reason"] == "why"


def test_a_scorer_gets_the_row_with_its_golden_in_a_reused_process(evals):
    code = "import json, os\ndef score(output, case, messages):\n"
    evals.write("checks.py", code + "    return {'score': 1, 'reason': json.dumps([os.getpid(), case, messages])}")
    evals.use_case(rows("a", "b", "🙂"), scorers=[PYTHON | {"concurrency": 1}])
    evals.write("use-cases/u/golden/a.md", "gold")
    seen = {case: json.loads(scores[0]["reason"]) for case, scores in field(evals(RUN), "scores").items()}
    assert seen["a"][1] == {"id": "a", "input": "a", "expected": "gold", "tags": [], "group": None}
    assert seen["🙂"][2] == [{"role": "user", "content": "🙂"}]
    (pid,) = {pid for pid, *_ in seen.values()}
    assert pid != os.getpid()


UNRULY = """
import os, sys
print("importing")
def act(text):
    print("noise"); os.write(1, b'{"value": 0}\\n'); print("more", file=sys.stderr)
    if text == "flood": print("x" * 300_000)
    if text == "read": assert sys.stdin.read() == ""
    if text == "exit": sys.exit(0)
    if text == "die": os._exit(3)
    while text == "loop": pass
def score(output, case):
    act(output)
    return True
def call(messages, case):
    act(case["input"])
    return case["input"]
"""
ACTS = {"a": "pass", "loop": "error", "flood": "pass", "exit": "error", "die": "error", "read": "pass", "z": "pass"}


def test_an_unruly_scorer_fails_only_its_own_trials_and_waiting_is_not_timed(evals):
    evals.write("checks.py", UNRULY)
    evals.use_case(rows(*ACTS), scorers=[PYTHON | {"timeout": 1, "concurrency": 1}])
    done = evals.apart(RUN, status=2)
    assert field(done, "status") == ACTS
    assert done.events[-1]["event"] == "end"
    assert "killed after 1 s" in done.by_case["loop"]["error"]["message"]
    assert "exited with status 3" in done.by_case["die"]["error"]["message"]


def test_an_unruly_target_fails_only_its_own_trials(evals):
    evals.write("app.py", UNRULY)
    evals.models(app=APP | {"concurrency": 2})
    evals.use_case(rows(*ACTS))
    done = evals("run --use-case u --timeout 3 --retries 0", status=2)
    assert field(done, "status") == ACTS
    assert done.by_case["loop"]["error"]["code"] == "timeout"


def test_code_imports_its_own_providers_and_cli_and_none_of_ours(evals):
    evals.write("providers/mine.py", "WORD = 'a'")
    evals.write("cli.py", "WORD = 'b'")
    code = "import cli\nfrom providers import mine\ndef score(output, case):\n"
    evals.write("checks.py", code + "    return output == mine.WORD + cli.WORD or __import__(output)")
    evals.use_case(rows("ab", "orchestrator", "providers.keys", "pool"), scorers=[PYTHON])
    done = evals.apart(RUN, status=2, env=os.environ | {"PYTHONPATH": "."})
    assert done.run["passed"] == 1
    assert ["ModuleNotFoundError" in r["error"]["message"] for r in done.results if r["case"] != "ab"] == [True] * 3


def test_the_plan_records_the_modules_that_code_imports(evals):
    files = {
        "src/pkg/__init__.py": "from .checks import score",
        "src/pkg/checks.py": "import json\nfrom . import near\nfrom lib.deep import score",
        "src/pkg/near.py": "",
        "lib/deep.py": "def score(output, case):\n    import late\n    return True",
        "late.py": "import lib.deep",
        "check.py": "import beside\nprint(1)",
        "beside.py": "",
    }
    for name, text in (files | {"unused.py": "", "secrets.json": "{}"}).items():
        evals.write(name, text)
    command = EXEC | {"command": [*EXEC["command"], "secrets.json"]}
    evals.use_case(1, scorers=[PYTHON | {"function": "src/pkg/checks.py:score"}, command])
    done = evals(RUN)
    assert done.run["passed"] == 1
    (plan,) = (evals.root / ".evals/sweeps").glob("*/plan.json")
    assert json.loads(plan.read_text())["files"] == files
    assert files_of(ModelSpec(provider="python", function="late.py:x"), evals.root) == ["late.py", "lib/deep.py"]
    assert files_of(ModelSpec(provider="exec", command="python -m check"), evals.root) == ["beside.py", "check.py"]


def test_the_plan_records_the_modules_that_a_target_imports(evals):
    files = {"app.py": "from inner import call", "inner.py": "def call(messages, case):\n    return case['input']"}
    for name, text in files.items():
        evals.write(name, text)
    evals.models(app={"provider": "python", "function": "app.py:call"})
    evals.use_case(1)
    assert evals("run --use-case u").run["passed"] == 1
    (plan,) = (evals.root / ".evals/sweeps").glob("*/plan.json")
    assert json.loads(plan.read_text())["files"] == files


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"function": "missing.py:score"}, "file_not_found"),
        ({"function": "checks.py:scor"}, "function_not_found"),
        ({"function": "broken.py:score"}, "code_not_loaded"),
        ({"function": "checks.py:score", "python": "venv/bin/python"}, "program_not_found"),
        ({"command": "./nothing"}, "program_not_found"),
        ({"command": [sys.executable, "missing.py"]}, "file_not_found"),
        ({"function": "checks.py"}, None),
        ({"command": "cat | wc"}, None),
        ({"command": "echo '{{ input }}'"}, None),
    ],
)
def test_missing_code_is_found_before_any_call(evals, served, settings, code):
    evals.write("checks.py", "def score(output, case): return True")
    evals.write("broken.py", "def score(")
    kind = "python" if "function" in settings else "exec"
    evals.use_case(scorers=[{"type": kind, **settings}])
    evals.fails("run --use-case u", code=code or "invalid_config")
    evals.use_case()
    evals.models(m=served.model(), app={"provider": kind, **settings})
    evals.fails("run --use-case u --all-models", code=code or "invalid_model")
    assert served.seen == []


def test_a_failed_import_stops_a_target_and_a_mended_scorer_resumes_with_no_new_call(evals, served):
    evals.write("checks.py", "import absent\ndef score(output, case): return True")
    evals.models(m=served.model(), app=APP | {"function": "checks.py:score"})
    evals.use_case(scorers=[PYTHON])
    error = evals.fails("run --use-case u --model app", code="code_not_loaded")
    assert (error["path"], error["line"]) == ("checks.py", 1)
    assert evals("run --use-case u --model m --no-cache", status=2).run["errors"] == 3
    evals.write("absent.py", "")
    assert evals("run --resume latest").run["passed"] == len(served.seen) == 3


@needs_sh
def test_the_users_own_interpreter_is_used(evals):
    evals.write("venv/python", f'#!/bin/sh\nMINE=yes exec "{sys.executable}" "$@"\n').chmod(0o755)
    evals.write("checks.py", "import os\ndef score(output, case): return 'MINE' in os.environ")
    evals.use_case(1, scorers=[PYTHON | {"python": "venv/python"}, PYTHON])
    assert [score["pass"] for score in evals(RUN).results[0]["scores"]] == [True, False]


@pytest.mark.parametrize("scorer", [PYTHON, EXEC, "exec", {"type": "python", "name": "mine"}])
def test_a_case_can_name_code_but_not_carry_it(evals, scorer):
    evals.write("checks.py", "def score(output, case): return 0.75")
    evals.use_case([{"input": "a", "scorers": [scorer]}], scorers=["exact", PYTHON | {"name": "mine"}])
    error = evals.fails(RUN, code="invalid_case")
    assert (error["line"], error["alternatives"]) == (1, ["mine"])
    evals.use_case([{"input": "a", "scorers": ["mine"]}], scorers=["exact", PYTHON | {"name": "mine"}])
    assert evals(RUN).run["score"] == 0.75


def test_an_exec_scorer_prints_its_verdict(evals):
    evals.write("check.py", "import json, sys\nexec(json.load(sys.stdin)['output'])")
    wanted = {
        "print(True)": "pass",
        "print('log'); print(0.2)": "fail",
        "print(json.dumps({'score': 0.1, 'pass': True}, indent=2))": "pass",
        "print('NaN')": "error",
        "pass": "error",
        "print(1); sys.exit('broke')": "error",
        "while True: print('y' * 2**20)": "error",
    }
    evals.use_case(rows(*wanted), scorers=[EXEC])
    done = evals(RUN, status=2)
    assert field(done, "status") == wanted
    assert "exited with status 1: broke" in done.by_case["print(1); sys.exit('broke')"]["error"]["message"]


@needs_sh
def test_case_text_reaches_a_command_unchanged_and_through_no_shell(evals):
    texts = ["$(touch made) `touch made`; touch made", "'\"\\ 🙂\n\nend", "x" * 300_000]
    evals.models(app={"provider": "exec", "command": "cat /dev/stdin", "args": {"stdin": "text"}})
    evals.use_case([{"id": n, "input": text} for n, text in enumerate(texts)])
    assert field(evals("run --use-case u"), "output") == {str(n): text for n, text in enumerate(texts)}
    assert not (evals.root / "made").exists()


@pytest.mark.parametrize("provider", ["python", "exec"])
def test_a_target_gets_messages_and_the_case_without_its_golden(evals, provider):
    code = """
import json, sys
def call(messages, case, params):
    usage = {"input_tokens": 3, "output_tokens": 4}
    return {"output": [messages, case, params], "usage": usage, "cost_usd": 0.25}
if __name__ == "__main__":
    given = json.load(sys.stdin)
    print(json.dumps(call(given["messages"], given["case"], given["params"])))
"""
    evals.write("app.py", code)
    command = {"provider": "exec", "command": [sys.executable, "app.py"], "args": {"stdout": "json"}}
    evals.models(app=(APP if provider == "python" else command) | {"params": {"k": 2}})
    evals.use_case([{"id": "1", "input": "q", "expected": "gold"}])
    (result,) = evals("run --use-case u").results
    case = {"id": "1", "input": "q", "tags": [], "group": None}
    assert json.loads(result["output"]) == [[{"role": "user", "content": "q"}], case, {"k": 2}]
    assert (result["cost_usd"], result["usage"]["output_tokens"]) == (0.25, 4)


def test_token_counts_that_cannot_be_true_leave_the_cost_unknown(evals):
    code = """
def call(messages, case):
    return {"output": "a", "usage": {"input_tokens": eval(case["input"]), "output_tokens": 0}}
"""
    evals.write("app.py", code)
    evals.models(app=APP | {"price": {"input": 1, "output": 1}})
    evals.use_case(rows("-5", "10**15", "10**6"))
    assert field(evals("run --use-case u"), "cost_usd") == {"-5": None, "10**15": None, "10**6": 1}


def test_what_a_target_may_return_and_which_failures_are_retried(evals):
    code = """
import os
class Busy(Exception):
    status_code = 503
def busy_once():
    if not os.path.exists("tried"):
        open("tried", "w").close()
        raise Busy()
    return "ok"
async def call(messages, case): return eval(case["input"])
"""
    wanted = {"0": "0", "''": "", "None": None, "{'text': 'a'}": None, "1/0": None, "busy_once()": "ok"}
    evals.write("app.py", code)
    evals.models(app=APP | {"concurrency": 2})
    evals.use_case(rows(*wanted, r"'\ud800'"))
    done = evals("run --use-case u", status=2)
    assert field(done, "output") == wanted | {r"'\ud800'": "\ufffd"}
    assert (done.by_case["1/0"]["attempts"], done.by_case["busy_once()"]["attempts"]) == (1, 2)


@pytest.mark.parametrize("target", [APP, {"provider": "exec", "command": [sys.executable, "app.py"]}])
def test_targets_are_cached_only_when_asked(evals, target):
    evals.use_case(1)
    outputs = []
    for word, cache in [("a", None), ("b", None), ("c", True), ("d", True)]:
        evals.write("word.txt", word)  # a change to the script itself would be a miss
        evals.write("app.py", "word = open('word.txt').read()\ndef call(messages, case): return word\nprint(word)")
        evals.models(app=target | {"cache": cache})
        outputs.append(evals("run --use-case u").results[0]["output"])
    assert outputs == ["a", "b", "c", "c"]


MEET = """
import os, time
def call(messages, case):
    open(f"met/{case['id']}", "w").close()
    while len(os.listdir("met")) < %d:
        time.sleep(0.01)
    return case["input"]
"""


def test_a_blocking_target_runs_more_calls_at_once_than_there_are_cores(evals):
    evals.write("app.py", MEET % 8)
    (evals.root / "met").mkdir()
    evals.models(app=APP)
    evals.use_case(8)
    assert evals("run --use-case u --timeout 60 --retries 0").run["passed"] == 8


def test_calls_beyond_the_pool_wait_in_the_lane_and_use_no_retry(evals, monkeypatch):
    monkeypatch.setattr("evalsweep.providers.usercode.apps.MOST_CHILDREN", 2)
    evals.write("app.py", "import os\ndef call(messages, case): return os.getpid()")
    evals.models(app=APP)
    evals.use_case(30)
    done = evals("run --use-case u --retries 0")
    assert (done.run["errors"], len(set(field(done, "output").values())) <= 2) == (0, True)


def test_a_slow_scorer_does_not_hold_up_the_calls(evals, served):
    code = "import os, time\ndef score(output, case):\n    while not os.path.exists('all'): time.sleep(0.01)\n"
    evals.write("checks.py", code + "    return True")

    def respond(request):
        if len(served.seen) == 60:
            evals.write("all", "")
        return "a"

    served.respond = respond
    evals.use_case(60, scorers=[PYTHON | {"concurrency": 1}])
    assert evals("run --use-case u --concurrency 2").run["passed"] == 60


def test_keys_reach_the_code_and_are_masked_when_it_repeats_them(evals):
    secret = "sk-0123456789-abcdefghij"
    evals.write(".env", f"APP_API_KEY={secret}\n")
    code = """
import os
KEY = os.environ["APP_API_KEY"]
def call(messages, case):
    if case["id"] == "raise": raise ValueError("x" * 340 + KEY)
    if case["id"] == "die": print(KEY + "x" * 230); os._exit(1)
    return KEY
def score(output, case):
    return {"score": 1, "reason": KEY} if case["id"] == "say" else "x" * 185 + KEY
"""
    evals.write("app.py", code)
    evals.models(app=APP)
    evals.use_case(rows("say", "raise", "die", "clip"), scorers=[PYTHON | {"function": "app.py:score"}])
    done = evals("run --use-case u", status=2)
    assert (done.by_case["say"]["output"], done.by_case["say"]["scores"][0]["reason"]) == ("***", "***")
    stored = b"".join(content for name, content in evals.files().items() if name != ".env").decode(errors="replace")
    assert not any(part in stored + done.out + done.err for part in (secret[:8], secret[-8:]))


def test_the_deadline_kills_a_commands_own_children(evals):
    evals.write("holder.py", HOLD + "hold('grandchild')")
    evals.write("check.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'holder.py'])")
    evals.use_case(1, scorers=[EXEC | {"timeout": 3}])
    assert "killed after 3 s" in evals(RUN, status=2).results[0]["error"]["message"]
    assert (evals.root / "grandchild.held").exists()
    until(lambda: not is_held(evals.root / "grandchild.lock"), 10)


def test_children_do_not_outlive_a_killed_parent(evals):
    evals.write(
        "app.py", HOLD + "def call(messages, case): hold('function')\nif __name__ == '__main__': hold('command')"
    )
    evals.models(a=APP, b={"provider": "exec", "command": [sys.executable, "app.py"]})
    evals.use_case(1)
    process = evals.start("run --use-case u --all-models")
    until(lambda: len(list(evals.root.glob("*.held"))) == 2)
    assert is_held(evals.root / "function.lock")
    process.kill()
    evals.finish(process, None)
    until(lambda: not is_held(evals.root / "function.lock") and not is_held(evals.root / "command.lock"), 10)


@needs_signals
def test_a_call_in_flight_survives_the_terminals_ctrl_c(evals):
    evals.write("app.py", MEET % 2)
    (evals.root / "met").mkdir()
    evals.models(app=APP | {"concurrency": 1})
    evals.use_case(500)
    process = evals.start("run --use-case u", start_new_session=True)
    until((evals.root / "met/c0").exists)
    os.killpg(process.pid, signal.SIGINT)
    evals.write("met/go", "")
    done = evals.finish(process, 130)
    assert (done.by_case["c0"]["status"], done.by_case["c0"]["attempts"]) == ("pass", 1)


STRAYS = {
    "a copy that returns too": "os.fork()",
    "a copy with the other verdict": "if not os.fork(): return not right",
    "a copy that returns late": "if not os.fork(): time.sleep(0.05); return not right",
    "a copy that raises": "if not os.fork(): raise ValueError",
    "a copy that is waited for": "assert os.waitpid(os.fork() or sys.exit(3), 0)[1] >> 8 == 3",
    "a fork that Python does not know of": "if not ctypes.PyDLL(None).fork(): return not right",
    "output on the pipe": "os.write(4, b'{\"value\": true}\\nhalf a line')",
}


@needs_fork
@pytest.mark.parametrize("stray", STRAYS.values(), ids=list(STRAYS))
def test_each_verdict_goes_to_its_own_case(evals, stray):
    body = f"    right = int(output) % 3 == 0\n    {stray}\n    return right\n"
    evals.write("checks.py", f"import ctypes, os, sys, time\ndef score(output, case):\n{body}")
    evals.use_case(rows(*map(str, range(20))), scorers=[PYTHON])
    assert field(evals(RUN), "status") == {str(n): "fail" if n % 3 else "pass" for n in range(20)}


@needs_fork
def test_a_model_may_fork_while_it_is_imported_and_called(evals):
    call = "async def call(messages, case):\n    return case['input'] if os.fork() else 'a copy'\n"
    evals.write("app.py", f"import os\nos.fork()\n{call}")
    evals.models(app=APP | {"concurrency": 2})
    evals.use_case(20)
    assert evals("run --use-case u --model app").run["passed"] == 20


@needs_fork
def test_a_death_is_seen_though_a_copy_lives_on(evals):
    evals.write(
        "checks.py", "import os, time\ndef score(output, case):\n    os._exit(9) if os.fork() else time.sleep(99)\n"
    )
    evals.use_case(1, scorers=[PYTHON])
    assert "exited with status 9" in evals(RUN, status=None).by_case["c0"]["error"]["message"]
