"""Sweeps that the tests of reports share."""

import base64
import json
import re

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<!--<script> and no end",
    "<img src=x onerror='window.ran = 1'>",
    "nul \0 escape \x1b[31m and \uffff 🙂",
    ']]></failure><error/> &amp; "quoted"',
    "a | b \\| c\n\n# title\n- item",
    "`code` **bold** ~~gone~~ [link](x) ![image](x)",
    "</code></details></table> {{ 7 * 7 }} @someone #1",
]


def row(case, text, expected=None):
    return {"id": case, "input": text} | ({} if expected is None else {"expected": expected})


def hostile(evals):
    """Each hostile text as an input, an output and part of a reason. Markup is also in ids, tags and the prompt."""
    cases = [row(f"<b>{n}", text, "<i>golden") | {"tags": [HOSTILE[2]]} for n, text in enumerate(HOSTILE)]
    evals.use_case(cases, prompt="{# </pre><script>window.ran = 1</script> #}{{ input }}")
    evals("run --use-case u --model echo")


def journal_of(evals, sweep):
    return evals.root / ".evals" / "sweeps" / sweep / "journal.ndjson"


def cut_after(evals, sweep, results):
    """Leaves the journal as a kill would have."""
    lines = journal_of(evals, sweep).read_bytes().splitlines(keepends=True)
    scored = [number for number, line in enumerate(lines) if json.loads(line).get("type") == "result"]
    journal_of(evals, sweep).write_bytes(b"".join(lines[: scored[results]]))


def raced(evals):
    evals.models(good={"provider": "mock", "params": {"reply": "yes"}}, poor={"provider": "mock"})
    evals.use_case([row(f"c{n}", f"q{n}", "yes") for n in range(200)])
    runs = evals("run --use-case u --all-models --race --concurrency 2 --summary").data["runs"]
    assert [run["status"] for run in runs] == ["passed", "dropped"]


def after_baseline(evals, served):
    """Since the baseline, `lost` regressed, `edited` got another golden, `added` is new, and `old` still fails."""
    kept = [row("old", "a", "x"), row("lost", "b", "b"), *(row(f"c{n}", "c", "c") for n in range(10))]
    evals.use_case([*kept, row("edited", "d", "d")])
    evals("run --use-case u")
    evals("baseline set --run latest --name main")
    evals.use_case([*kept, row("edited", "d", "x"), row("added", "e", "x")])
    served.respond = lambda request: request.prompt.replace("b", "wrong")
    run = evals("run --use-case u --baseline main --no-cache").run
    evals("baseline delete --name main --yes")
    return run


def embedded(page):
    """The data of each use case in an HTML report."""
    return [json.loads(text) for text in re.findall(r'class="data">(.*?)</script>', page, re.DOTALL)]
