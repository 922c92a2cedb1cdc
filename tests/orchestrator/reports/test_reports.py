import base64
import csv
import io
import json
import os
import re
import tracemalloc
from itertools import permutations
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evalsweep.orchestrator.reports import wording
from tests.support import reported
from tests.support.driver import until
from tests.support.reported import HOSTILE, PIXEL, embedded, row
from tests.support.server import chat_reply, refusal

FORMATS = ("html", "markdown", "junit", "csv")


def csv_rows(evals):
    return list(csv.DictReader(io.StringIO(evals("report --format csv").out, newline="")))


def junit(evals):
    """Parsed, with every count checked against the elements that it counts."""
    root = ElementTree.fromstring(evals("report --format junit").out.encode())
    for node in (root, *root):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        assert {name: int(node.get(name)) for name in tags} == {n: len(list(node.iter(t))) for n, t in tags.items()}
    return root


def outcomes(suite):
    return {test.get("name"): [(one.tag, one.get("type")) for one in test] for test in suite.iter("testcase")}


def rendered(evals):
    """The Markdown as GitHub's dialect reads it."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return ElementTree.fromstring(f"<all>{parser.render(evals('report --format markdown').out)}</all>")


def table(document, position=0):
    head, *rows = (
        ["".join(cell.itertext()) for cell in line] for line in document.findall(".//table")[position].iter("tr")
    )
    return [dict(zip(head, line, strict=True)) for line in rows]


@pytest.fixture
def mixed(evals, served):
    """One result of each status."""
    served.respond = lambda request: refusal(500, message="broke") if request.prompt == "boom" else request.prompt
    evals.use_case([row("good", "a", "a"), row("bad", "b", "x"), row("broken", "boom", "x"), row("free", "c")])
    return evals("run --use-case u --retries 0", status=2)


@pytest.mark.parametrize(
    ("name", "kind"), [("r.HTML", "html"), ("r.md", "markdown"), ("r.xml", "junit"), ("a/r.csv", "csv")]
)
def test_the_file_is_what_would_be_printed_and_its_name_gives_the_format(evals, mixed, name, kind):
    data = evals("report --output", name).data
    content = (evals.root / name).read_bytes()
    assert data == {
        "sweep": mixed.data["sweep"],
        "format": kind,
        "runs": 1,
        "results": 4,
        "path": os.path.normpath(name),
        "bytes": len(content),
    }
    assert evals(f"report --sweep {data['sweep'][:5]} --format {kind}").out == content.decode()
    assert evals(f"report --format {kind} --json").data["content"] == content.decode()


def test_the_format_flag_wins_wherever_it_stands(evals, mixed):
    assert evals("report --format junit --output r.html").data["format"] == "junit"
    assert evals("--format csv report --output r.txt").data["format"] == "csv"
    assert evals("--format csv report").out == evals("report --format csv --output -").out
    assert evals("report").data["content"] == evals("report --format markdown").out


def test_bad_requests_and_dry_runs_change_nothing(evals, mixed):
    evals.write("r.html", "earlier")
    before = evals.files()
    assert evals("report --output r.html --dry-run").data["bytes"] > 1000
    evals.fails("report --sweep nope --output r.html", code="sweep_not_found")
    evals.fails("report --format pdf", code="usage")
    assert evals.fails("report --output r.pdf", code="usage")["alternatives"] == list(FORMATS)
    for folder in ("use-cases", "new/", "r.html/inner.html"):
        evals.fails("report --format html --output", folder, code="bad_path")
    assert evals.files() == before


def test_a_report_reads_only_the_store(evals, mixed):
    before = [evals(f"report --format {kind}").out for kind in FORMATS]
    evals.use_case(1, prompt="{{ broken")
    evals.write("evals.yaml", "models: [")
    assert [evals(f"report --format {kind}").out for kind in FORMATS] == before


def test_junit_keeps_errors_apart_from_failures(evals, mixed):
    root = junit(evals)
    assert outcomes(root) == {
        "good": [],
        "bad": [("failure", "fail")],
        "broken": [("error", mixed.by_case["broken"]["error"]["code"])],
        "free": [("skipped", "unscored")],
    }
    assert "Expected:\nx\n\nOutput:\nb" in root.find(".//failure").text
    assert root.find(".//property[@name='score']").get("value") == "0.500 (1 error)"


def test_csv_has_the_values_of_the_results(evals, mixed):
    rows = {line["case"]: line for line in csv_rows(evals)}
    picked = ("status", "score", "output", "expected", "cost_usd", "input_tokens", "score.exact")
    assert {case: [line[name] for name in picked] for case, line in rows.items()} == {
        "good": ["pass", "1.0", "a", "a", "", "10", "1.0"],
        "bad": ["fail", "0.0", "b", "x", "", "10", "0.0"],
        "broken": ["error", "", "", "x", "", "", ""],
        "free": ["unscored", "", "c", "", "", "10", ""],
    }
    assert "broke" in rows["broken"]["reason"]
    assert json.loads(rows["bad"]["variables"]) == {"input": "b"}


def test_several_use_cases_models_and_repeats_keep_their_own_results(evals, server):
    server.respond = lambda request: f"{request.body['model']}:{request.prompt}"
    evals.models(a=server.model("a"), b=server.model("b"))
    for name in ("one", "two"):
        evals.use_case([row(f"c{n}", f"{name}{n}", f"a:{name}{n}") for n in range(3)], name)
    evals("run --all-use-cases --all-models --repeat 2")
    rows = csv_rows(evals)
    assert len({(line["run"], line["case"], line["repeat"]) for line in rows}) == len(rows) == 24
    assert all(line["output"] == f"{line['model']}:{line['use_case']}{line['case'][1]}" for line in rows)
    assert [(suite.get("name"), suite.get("failures"), len(outcomes(suite))) for suite in junit(evals)] == [
        (f"{name} / {model} / v1", failures, 6) for name in ("one", "two") for model, failures in ("a0", "b6")
    ]
    last = embedded(evals("report --format html").out)[1]["cases"][2]
    assert [[trial["output"] for trial in trials] for trials in last["trials"]] == [["a:two2"] * 2, ["b:two2"] * 2]


def test_a_gate_shows_with_its_reason(evals):
    evals.use_case([row("a", "a", "a"), row("b", "b", "x")])
    reason = evals("run --use-case u --model echo --fail-under 0.9", status=3).run["gate_detail"]["reason"]
    assert junit(evals).find(".//testcase[@name='gate']/failure").get("message") == reason
    text = "".join(rendered(evals).itertext())
    assert "Gate failed" in text
    assert reason in text
    evals("run --use-case u --model echo --fail-under 0.4")
    assert outcomes(junit(evals))["gate"] == []
    assert "**Gate passed**" in evals("report --format markdown").out


def test_markdown_lists_regressions_from_the_baseline_first(evals, served):
    reported.after_baseline(evals, served)
    assert [(line["Case"], line["Status"]) for line in table(rendered(evals), 1)] == [
        ("lost", "fail, regressed"),
        ("old", "fail"),
        ("edited", "fail"),
        ("added", "fail"),
    ]


def test_standings_and_verdicts_are_those_of_compare(evals, server):
    right = {"poor": 10, "best": 20, "close": 19}
    server.respond = lambda request: "yes" if int(request.prompt) < right[request.body["model"]] else "no"
    evals.models(**{name: server.model(name, price={"input": n, "output": 0}) for name, n in right.items()})
    evals.use_case([row(f"c{n}", str(n), "yes") for n in range(20)])
    ids = {run["model"]: run["id"] for run in evals("run --use-case u --all-models").data["runs"]}
    document = rendered(evals)
    assert [(line["Model"], line["Standing"]) for line in table(document)] == [
        ("best", "tied for best"),
        ("close", "tied for best, cheapest"),
        ("poor", "worse (p = 0.0059)"),  # ten to none, for three pairs: 3 * 2 / 2^10
    ]
    assert "best / v1 ranks first, but is not significantly better than close / v1." in "".join(document.itertext())
    against = {run["id"]: run["against"] for run in embedded(evals("report --format html").out)[0]["runs"]}
    for a, b in permutations(ids.values(), 2):
        data = evals(f"compare runs --run-a {a} --run-b {b}").data
        low, high = data["ci"]
        start = f"{data['verdict'].capitalize()}: {data['delta']:+.3g} on 20 paired cases"
        assert against[b][a].startswith(f"{start} (95% interval {low:+.3g} to {high:+.3g}, p = {data['p_value']:.2g} ")


def test_a_killed_sweep_is_never_taken_for_a_pass(evals):
    evals.use_case(5)
    sweep = evals("run --use-case u --model echo --fail-under 0.5").data["sweep"]
    reported.cut_after(evals, sweep, results=2)
    found = outcomes(junit(evals))
    assert found.pop("gate") == [("error", "gate_undecided")]
    assert sorted(found.values()) == [[], [], *[[("error", "unfinished")]] * 3]
    document = rendered(evals)
    assert (table(document)[0]["Score"], table(document)[0]["To do"]) == ("1.000 (unfinished)", "3")
    assert "no result for 3 of 5 trials" in "".join(document.itertext())
    assert "Gate undecided" in "".join(document.itertext())
    assert [(line["run_status"], line["partial"]) for line in csv_rows(evals)] == [("interrupted", "true")] * 2


def test_a_running_sweep_says_so(evals, served):
    served.respond = lambda request: served.closing.wait() and request.prompt
    evals.use_case(3)
    process = evals.start("run --use-case u")
    try:
        until(lambda: served.seen)
        assert "no result for 3 of 3 trials. The sweep is still running." in evals("report --format markdown").out
    finally:
        served.closing.set()
        evals.finish(process)


def test_a_sweep_with_no_result_has_no_score(evals):
    evals.use_case(2)
    reported.cut_after(evals, evals("run --use-case u --model echo").data["sweep"], results=0)
    assert table(rendered(evals))[0]["Score"] == "no score (unfinished)"
    assert (csv_rows(evals), junit(evals).get("errors")) == ([], "2")
    assert [case["trials"] for case in embedded(evals("report --format html").out)[0]["cases"]] == [[[None]]] * 2


@pytest.mark.parametrize("subset", ["--limit 3", "--shard 1/2"])
def test_a_partial_score_is_marked_in_every_format(evals, subset):
    evals.use_case(12)
    ran = len(evals(f"run --use-case u --model echo {subset}").results)
    assert 0 < ran < 12
    assert table(rendered(evals))[0]["Score"] == "1.000 (partial)"
    root = junit(evals)
    assert (root.find(".//property[@name='score']").get("value"), root.get("tests")) == ("1.000 (partial)", str(ran))
    assert [line["partial"] for line in csv_rows(evals)] == ["true"] * ran
    (data,) = embedded(evals("report --format html").out)
    assert (data["runs"][0]["caveat"], len(data["cases"])) == ("partial", ran)


def test_a_dropped_run_is_marked_and_its_saved_trials_are_no_errors(evals):
    reported.raced(evals)
    assert {line["Model"]: line["Score"] for line in table(rendered(evals))} == {
        "good": "1.000",
        "poor": "0.000 (dropped, partial)",
    }
    root = junit(evals)
    assert root.get("errors") == "0"
    assert {one.get("type") for one in root.iter("skipped")} == {"dropped"}


def test_a_cached_run_costs_what_it_was_bought_for_and_an_unknown_cost_is_not_zero(evals, server):
    evals.models(paid=server.model("paid", price={"input": 100, "output": 200}), other=server.model("other"))
    evals.use_case(4)
    for cached in (0, 4):
        assert {run["cached"] for run in evals("run --use-case u --all-models").data["runs"]} == {cached}
        costs = {line["Model"]: line["Cost / 1,000"] for line in table(rendered(evals))}
        assert costs == {"paid": "$2.00", "other": "unknown"}  # 10 tokens in and 5 out a reply
        page = evals("report --format html").out
        assert re.findall(r'class="point"><title>(.*?)</title>', page) == ["paid / v1: 1.000, $2.00"]
        assert "the cost is unknown: other / v1." in page
    assert {(line["model"], line["cost_usd"], line["original_cost_usd"]) for line in csv_rows(evals)} == {
        ("paid", "0.0", "0.002"),
        ("other", "", ""),
    }


def test_rounding_never_makes_a_figure_perfect_or_free():
    assert [wording.score(value) for value in (0, 0.0001, 0.8724, 0.9999, 1)] == [
        "0.000",
        "0.001",
        "0.872",
        "0.999",
        "1.000",
    ]
    assert [wording.money(usd) for usd in (None, 0, 0.0000042, 0.126, 1234.5)] == [
        "unknown",
        "$0",
        "$0.0000042",
        "$0.13",
        "$1,234.50",
    ]


def test_hostile_text_stays_text_in_junit(evals):
    reported.hostile(evals)
    root = junit(evals)
    assert {node.tag for node in root.iter()} == {
        "testsuites",
        "testsuite",
        "properties",
        "property",
        "testcase",
        "failure",
    }
    said = [failure.text.rpartition("Output:\n")[2] for failure in root.iter("failure")]
    assert said == [
        text.replace("\0", "\\x00").replace("\x1b", "\\x1b").replace("\uffff", "\\uffff") for text in HOSTILE
    ]


def test_formulas_are_text_and_numbers_are_numbers_in_csv(evals):
    outputs = {"=1+1": "'=1+1", "@SUM(A1)": "'@SUM(A1)", "-2+3": "'-2+3", "-5": "-5", 'a,"b"\nc 🙂': 'a,"b"\nc 🙂'}
    evals.use_case([row(f"={n}", text, text) for n, text in enumerate(outputs)])
    evals("run --use-case u --model echo")
    assert [(line["case"], line["output"], line["expected"]) for line in csv_rows(evals)] == [
        (f"'={n}", cell, cell) for n, cell in enumerate(outputs.values())
    ]


def test_hostile_text_stays_text_in_markdown(evals):
    reported.hostile(evals)
    document = rendered(evals)
    ours = "all h2 p table thead tbody tr th td details summary code"
    assert {node.tag for node in document.iter()} == set(ours.split())
    spelt = [text.replace("\0", "\\x00").replace("\x1b", "\\x1b").replace("\uffff", "\\uffff") for text in HOSTILE]
    assert [line["Output"] for line in table(document, 1)] == [" ".join(text.split()) for text in spelt]


def test_hostile_text_stays_data_in_html(evals):
    reported.hostile(evals)
    page = evals("report --format html").out
    assert (page.count("<script"), page.count("</script"), page.count("<!--"), page.count("<img")) == (2, 2, 0, 0)
    assert [case["trials"][0][0]["output"] for case in embedded(page)[0]["cases"]] == HOSTILE
    policy = re.search(r'Content-Security-Policy" content="(.*?)"', page)[1]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert not re.search(r"unsafe|\*|http", policy)


def test_the_locale_changes_nothing(evals):
    reported.hostile(evals)
    bare = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert evals.apart("report --format html", env=bare).out == evals("report --format html").out


def test_markdown_fits_in_a_comment_and_keeps_the_failed_gate(evals):
    evals.models(**{f"{'model_' * 12}{n}": {"provider": "mock", "params": {"reply": "<&>" * 200}} for n in range(12)})
    for n in range(20):
        evals.use_case([row("c", "q", "<é>" * 200)], f"u{n:02}", gate={"fail_under": 0.5 if n == 19 else 0})
    evals("run --all-use-cases --all-models --summary", status=3)
    text = evals("report --format markdown").out
    assert 30_000 < len(text.encode()) < 65_536
    assert "12 of 240 gates failed" in text
    assert text.count("**failed**") == 12
    assert re.findall("### (.*)", text)[0] == "u19"
    shown, left_out = text.count("\n### "), re.search(r"Left out for space: (\d+) use case", text)[1]
    assert shown + int(left_out) == 20


def test_tool_calls_conversations_and_images(evals, served):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": '{"city": "Oslo"}'}}
    served.respond = lambda request: chat_reply(None, finish="tool_calls", tool_calls=[call])
    evals.write("dot.png", PIXEL)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    evals.use_case([row("c", "q", "x") | {"history@chat": turns, "photo@image": "dot.png"}])
    evals("run --use-case u")
    (line,) = csv_rows(evals)
    assert json.loads(line["tool_calls"]) == [{"name": "look_up", "arguments": {"city": "Oslo"}}]
    assert json.loads(line["variables"]) == {"input": "q", "history": turns, "photo": "dot.png"}
    assert 'look_up({"city": "Oslo"})' in junit(evals).find(".//failure").text
    assert embedded(evals("report --format html").out)[0]["cases"][0]["inputs"][1:] == [
        {"label": "history · user", "text": "Hi"},
        {"label": "history · assistant", "text": "Hello"},
        {"label": "photo", "text": "dot.png", "image": f"data:image/png;base64,{base64.b64encode(PIXEL).decode()}"},
    ]


def test_a_long_output_is_whole_in_csv_and_visibly_clipped_elsewhere(evals):
    evals.use_case([row("c", "x" * 20_005 + "42", "y")])
    clipped = f"{'x' * 10_000}\n… 7 characters left out …\n{'x' * 9998}42"
    evals("run --use-case u --model echo")
    assert csv_rows(evals)[0]["output"] == "x" * 20_005 + "42"
    assert junit(evals).find(".//failure").text.endswith(clipped)
    assert embedded(evals("report --format html").out)[0]["cases"][0]["trials"][0][0]["output"] == clipped


def test_outputs_are_streamed_and_not_held(evals):
    evals.use_case([row("c", "word", "x")])
    evals("run --use-case u --model echo")
    for kind in FORMATS:
        evals(f"report --format {kind} --output r")  # loads the modules
    evals.use_case([row(f"c{n}", f"{n} " + "word " * 3000, "x") for n in range(600)])
    evals("run --use-case u --model echo --summary --no-cache")
    for kind in FORMATS:
        tracemalloc.start()
        try:
            evals(f"report --format {kind} --output r")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 600 * 15_000 / 2, kind


def test_a_run_that_is_not_ranked_says_why(evals, server):
    server.respond = lambda request: refusal(400) if (request.body["model"], request.prompt) == ("c", "q1") else "q0"
    evals.models(**{name: server.model(name) for name in "abc"})
    evals.use_case(4)
    evals("run --use-case u --all-models", status=2)
    assert table(rendered(evals))[-1]["Standing"] == "not ranked: errors"
    assert "not ranked: errors" in evals("report --format html").out
