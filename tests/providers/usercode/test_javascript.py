"""The user's JavaScript functions, as scorers and as models."""

import json

import pytest

from evalsweep.providers.records import ModelSpec
from evalsweep.providers.usercode.apps import files_of
from tests.support.driver import needs_node

pytestmark = needs_node
SCORER = {"type": "javascript", "function": "checks.js:score", "concurrency": 1}
APP = {"provider": "javascript", "function": "app.mjs:call", "concurrency": 2}
RUN = "run --use-case u --model echo"


def rows(*inputs):
    return [{"id": text, "input": text, "expected": text} for text in inputs]


def test_what_a_scorer_may_return_or_do(evals):
    wanted = {
        "true": ("pass", 1.0),
        "false": ("fail", 0.0),
        "0.49": ("fail", 0.49),
        "({score: 0.9, pass: false, reason: 'why'})": ("fail", 0.9),
        "Promise.resolve(0.5)": ("pass", 0.5),
        "console.log('a'), process.stdout.write('b'), require('fs').writeSync(1, 'c'), 1": ("pass", 1.0),
        "process.stdin.toArray().then(read => read.length === 0)": ("pass", 1.0),
        "setInterval(() => 0, 1e6), 1": ("pass", 1.0),
        "'\u2028🙂'.length === 3": ("pass", 1.0),
        "NaN": ("error", None),
        "undefined": ("error", None),
        "7": ("error", None),
        "'yes'": ("error", None),
        "1n": ("error", None),
        "null.x": ("error", None),
        "throw 'text'": ("error", None),
        "process.exit(3)": ("error", None),
        "while (true);": ("error", None),
        "new Promise(() => setTimeout(() => missing))": ("error", None),
        "1": ("pass", 1.0),
    }
    evals.write("checks.js", "\nexports.score = (output) => eval(output);\n")
    evals.use_case(rows(*wanted), scorers=[SCORER | {"timeout": 2}])
    found = evals(RUN, status=2).by_case
    assert {case: (result["status"], result["score"]) for case, result in found.items()} == wanted
    for case, part in {
        "null.x": "checks.js:2: TypeError",
        "process.exit(3)": "exited with status 3",
        "while (true);": "killed after 2 s",
    }.items():
        assert part in found[case]["error"]["message"]


def test_what_a_call_leaves_running_fails_no_later_call(evals):
    source = """
    exports.score = async () => {
      await new Promise((done) => setTimeout(done, 30));
      Promise.reject(new Error("dropped"));
      setTimeout(() => missing, 10);
      return true;
    };"""
    evals.write("checks.js", source)
    evals.use_case(rows(*"abcd"), scorers=[SCORER])
    assert evals(RUN).run["passed"] == 4


@pytest.mark.parametrize(
    ("function", "opening"),
    [
        ("a b/checks.mjs:score", "export const score ="),
        ("checks.mjs:default", "export default"),
        ("checks.cjs:default", "\ufeffmodule.exports ="),
        ("checks.js:score", "const all = module.exports = {};\r\nall['score'] ="),
    ],
)
def test_a_scorer_gets_the_case_and_extras_in_a_reused_process(evals, function, opening):
    seen = "JSON.stringify([process.pid, row, messages, trial.output])"
    evals.write(
        function.split(":")[0], f"{opening} (output, row, {{messages, trial}}) => ({{score: 1, reason: {seen}}})"
    )
    evals.use_case(rows("a", "🙂"), scorers=[SCORER | {"function": function}])
    first, second = (json.loads(one["scores"][0]["reason"]) for _, one in sorted(evals(RUN).by_case.items()))
    case = {"id": "🙂", "input": "🙂", "expected": "🙂", "tags": [], "group": None}
    assert second == [first[0], case, [{"role": "user", "content": "🙂"}], "🙂"]


def test_a_model_keeps_its_sessions_and_is_retried_after_a_429(evals):
    evals.write(
        "app.mjs",
        """
        const said = {};
        let isFirst = true;
        export async function call(messages, row, extras) {
          if (isFirst && !(isFirst = false)) throw Object.assign(new Error("slow down"), {status: 429});
          said[extras.session] = (said[extras.session] ?? "") + messages.at(-1).content;
          return {output: said[extras.session] + (row.expected ?? extras.params.end), cost_usd: 0.5};
        }""",
    )
    evals.models(m=APP | {"params": {"end": "!"}})
    evals.use_case([{"input": f"{n}", "later@turns": ["b", "c"], "expected": f"{n}bc!"} for n in range(6)])
    run = evals("run --use-case u --model m").run
    assert (run["passed"], run["cost_usd"]) == (6, 9)


@pytest.mark.parametrize(
    ("function", "source", "code"),
    [
        ("other.js:score", "", "file_not_found"),
        ("checks.js:score", "exports.scores = () => 1", "function_not_found"),
        ("checks.js:score", "\nexports.score = ( => 1", "code_not_loaded"),
        ("checks.py:score", "", "invalid_config"),
    ],
)
def test_a_mistake_is_reported_before_any_call(evals, served, function, source, code):
    evals.write("checks.js", source)
    evals.use_case(scorers=[SCORER | {"function": function}])
    evals.fails("run --use-case u --model m", code=code)
    assert not served.seen


def test_with_no_node_nothing_is_called(evals, server, monkeypatch):
    evals.write("checks.js", "exports.score = () => 1")
    evals.write("app.mjs", "export const call = () => 'a'")
    evals.models(m=server.model(), app=APP)
    evals.use_case(scorers=[SCORER])
    evals.use_case(name="plain")
    monkeypatch.setenv("PATH", str(evals.root))
    for line in ("run --use-case u --model m", "run --use-case plain --model m app"):
        assert "Node.js" in evals.fails(line, code="program_not_found")["suggestion"]
    assert not server.seen


def test_a_failed_import_loses_no_reply(evals, served):
    evals.write("checks.js", "exports.score = require('./absent')")
    evals.use_case(scorers=[SCORER])
    assert "Cannot find module" in evals("run --use-case u --model m", status=None).out
    evals.write("absent.js", "module.exports = () => true")
    assert (evals("run --resume latest").run["passed"], len(served.seen)) == (3, 3)


def test_a_case_carries_no_javascript(evals):
    evals.use_case([{"input": "a", "scorers": [SCORER]}])
    evals.fails(RUN, code="invalid_case")


def test_a_models_files_are_the_scripts_that_it_imports(evals):
    evals.write("app.mjs", "import a from './lib/a.js'; import fs from 'fs'; import k from './keys.json'")
    evals.write("lib/a.js", "require('../b'); require( './c' ); require('../../outside.js')")
    for name in ("b.js", "lib/c/index.js", "package.json", "keys.json", "unused.js", "../outside.js"):
        evals.write(name, "{}")
    assert files_of(ModelSpec(**APP), evals.root) == ["app.mjs", "b.js", "lib/a.js", "lib/c/index.js", "package.json"]
