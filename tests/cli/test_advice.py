"""Advice works when it is followed: each command that we name exists, and the usual errors' suggestions cure them."""

import ast
import re
import shlex
from functools import cache

import pytest

from evalsweep.cli.agent import catalogue, skill
from evalsweep.cli.framework import registry, tree
from evalsweep.cli.framework.app import App
from tests.support.server import Response
from tests.test_docs import PAGES, ROOT
from tests.test_source import SOURCE

BLANK = "BLANK"  # stands for what an f-string fills in
QUOTED = re.compile(r"`([^`]+)`")
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
UNQUOTED = re.compile(r"(?:^|: |\$\(|[|&>] ?)\s*(evals [^\n`<]+)", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z]")


def texts_in(node):
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else BLANK for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # help is in the reference
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


@cache
def all_texts():
    """The source's strings, the pages' scripts and templates, the examples' files, the manual and the skill."""
    found = [(path, text) for path in SOURCE for text in texts_in(ast.parse(path.read_bytes()))]
    assets = [path for folder in ("cli", "orchestrator") for path in (ROOT / folder).rglob("*.*")]
    files = [
        *PAGES,
        ROOT / "cli/agent/topics.md",
        *(path for path in assets if path.suffix in (".js", ".html", ".yaml")),
    ]
    found += [(path, re.sub(r"\$\{.*?\}", BLANK, path.read_text(encoding="utf-8"))) for path in files]
    return [*((path.relative_to(ROOT).as_posix(), text) for path, text in found), ("skill", skill.guide())]


def commands_in(text):
    """What follows `evals`, and what is quoted without it but starts with a command and has a flag."""
    for quote in QUOTED.findall(FENCED.sub("", text)):
        if quote.startswith("evals ") or (quote.partition(" ")[0] in registry.entries("") and FLAG.search(quote)):
            yield quote.removeprefix("evals ")
    for line in UNQUOTED.findall(text.replace("\\\n", " ")):
        if FLAG.search(line) or any(f"\n{line}" in block for block in FENCED.findall(text)):
            yield line.removeprefix("evals ")


@cache
def flags_of(name):
    command = registry.commands().get(name)
    parser = tree.command_parser(command) if command else tree.GroupParser(name, App([]))
    return {flag: param for param in parser.params for flag in param.opts} | dict.fromkeys(("--help", "-h"))


def fault_in(line):
    line = re.sub(r"'[^']*'|\"[^\"]*\"", BLANK, line)
    words, name = re.split(r" (?:[|#>]|&&|2>)|[);]", line)[0].removeprefix("help").split(), ""
    while words and name not in registry.commands() and re.fullmatch(r"[a-z-]+", words[0]) and words[0][0] != "-":
        if words[0] not in registry.entries(name) and words != ["version"]:
            return f"no command {words[0]}"
        name = f"{name} {words.pop(0)}".strip()
    if name not in registry.commands() and words and not words[0].startswith("-"):
        return None  # such as `evals COMMAND --flag`
    for word, value in zip(words, [*words[1:], BLANK], strict=False):
        if flag := FLAG.match(word):
            if flag[0] not in flags_of(name):
                return f"no flag {flag[0]}"
            choices = (param := flags_of(name)[flag[0]]) and catalogue.argument(param).get("choices")
            if choices and re.fullmatch("[a-z]+", value) and value not in choices:
                return f"no choice {value}"
    return None


@pytest.mark.parametrize(
    "text", ["See `evals sweep lst`.", "Use `run --fats`.", "Next: evals query results --status failed", "`evals gate`"]
)
def test_a_wrong_command_is_noticed(text):
    assert any(map(fault_in, commands_in(text)))


def test_each_command_that_is_named_exists_and_has_those_flags():
    named = {(place, line) for place, text in all_texts() for line in commands_in(text)}
    assert len(named) > 500
    assert [(place, line, fault) for place, line in sorted(named) if (fault := fault_in(line))] == []


def test_a_command_that_a_message_spells_out_has_the_flags_that_it_needs():
    """One with no flag is only mentioned, and a BLANK of its own may stand for several."""
    quotes = {quote for place, text in all_texts() if place.endswith(".py") for quote in QUOTED.findall(text)}
    lacking = [
        (quote, param.opts[0])
        for name in registry.commands()
        for quote in quotes
        if quote.startswith(f"evals {name} --") and not re.search(rf"--help|(?<= )[^- ]\S* {BLANK}$", quote)
        for param in flags_of(name).values()
        if param and param.required and param.opts[0] not in quote.split()
    ]
    assert lacking == []


def test_each_flag_in_a_message_is_some_commands():
    known = {flag for name in ("", *registry.commands()) for flag in flags_of(name)}
    messages = [(place, text) for place, text in all_texts() if place.endswith(".py") and text.endswith(".")]
    assert {(place, flag) for place, text in messages for flag in FLAG.findall(text) if flag not in known} == set()


def suggested(error):
    return [quote.removeprefix("evals ") for quote in QUOTED.findall(error["suggestion"]) if quote.startswith("evals ")]


def test_an_empty_folder_is_led_to_a_run_by_suggestions_alone(evals, monkeypatch, tmp_path):
    """From another folder, so that each suggested command needs the --workspace."""
    (tmp_path / "rows.csv").write_text("input,expected\nhi,hi\n")
    monkeypatch.chdir(tmp_path)
    blanks = {"NAME": "u", "FILE": "rows.csv", "PROVIDER": "echo", "ID": "echo"}
    line, codes = "run --use-case u --model haiku --workspace workspace", []
    while not (error := evals(line, status=None).envelope)["ok"]:
        assert error["code"] not in codes, error
        codes.append(error["code"])
        assert "echo" not in error["alternatives"]
        evals("", *(blanks.get(word, word) for word in shlex.split(suggested(error)[-1])))
    assert sorted(codes) == ["model_not_found", "no_cases", "prompt_not_found", "use_case_not_found"]
    assert error["data"]["runs"][0]["score"] == 1


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("run", "model_required"),
        ("run --use-case u", "model_required"),
        ("run --use-case uu", "use_case_not_found"),
        ("run --use-case u --model a --prompt v9", "prompt_not_found"),
        ("run --use-case u --model a --test-case c9", "test_case_not_found"),
        ("run --use-case u --model a --fail-under 1", "gate_failed"),
        ("run --resume latest --limit 1", "usage"),
        ("query results --run rz", "run_not_found"),
        ("sweep show --id s-9", "sweep_not_found"),
        ("baseline set", "usage"),
        ("swep list", "usage"),
    ],
)
def test_a_usual_mistake_gets_advice_that_works(evals, line, code):
    evals.models(a={"provider": "echo"}, b={"provider": "echo"})
    evals.use_case([{"input": "q", "expected": "no"}], name="u")
    evals("run --use-case u --model a")
    error = evals.fails(line, code=code, status=None)
    if added := re.match("Add `(--[^`]+)`", error["suggestion"]):
        assert evals(f"{line} {added[1]}", status=None).envelope.get("code") != code
    else:
        evals(suggested(error)[-1])


def test_a_cap_and_an_error_are_got_past_from_another_folder(evals, server, monkeypatch, tmp_path):
    evals.models(m=server.model(price={"input": 1e4, "output": 1e4}, params={"max_tokens": 5}))
    evals.use_case(4)
    monkeypatch.chdir(tmp_path)
    server.respond = lambda request: Response(400) if request.prompt == "q0" else request.prompt
    done, codes = evals("run --use-case u --max-cost 0.4 --workspace workspace", status=2), set()
    for _ in range(6):
        codes.add(done.envelope["code"])
        if done.envelope["code"] == "trial_errors":
            server.respond = lambda request: "no"
        if not (done := evals(suggested(done.envelope)[0], status=None)).status:
            break
    assert (done.status, codes) == (0, {"max_cost_reached", "trial_errors"})
    shown = evals("sweep show --workspace workspace --format table").out
    assert len(evals(shown.partition("evals ")[2]).data) == 1


@pytest.mark.parametrize(
    ("cases", "wrong", "right", "code"),
    [
        (3, "output: reply", "output: answer", "trial_errors"),
        (30, "output: reply", "output: answer", "selector_failed"),
        (3, "/aks", "/ask", "not_found"),
    ],
)
def test_a_mended_adapter_is_tested_and_run_again_as_advised(evals, server, cases, wrong, right, code):
    def respond(request):
        return {"answer": request.body["question"]} if request.path == "/ask" else Response(404, {"error": "No route"})

    server.respond = respond
    evals.use_case(cases + 1)
    evals(f"adapter create app --url {server.url}/ask")
    mended = (evals.root / "adapters/app.yaml").read_text()
    evals.write("adapters/app.yaml", mended.replace(right, wrong))
    done = evals(f"run --use-case u --model adapter:app --limit {cases} --concurrency 1", status=None)
    error = done.envelope
    assert (error["code"], error["path"], error["retryable"]) == (code, "adapters/app.yaml", False)
    assert error["line"] and error["alternatives"] == ["answer"] * (code != "not_found")
    assert "--resume" not in done.out + done.err + evals("sweep show").out
    test, again = suggested(error)
    evals(test, status=1)

    evals.write("adapters/app.yaml", mended)
    assert evals(test).data["output"] == "q0"
    assert any("keeps the old file" in warning for warning in evals("run --resume latest", status=None).warnings)
    assert evals(again).run["passed"] == cases


def test_an_adapter_whose_key_was_refused_is_resumed(evals, server):
    server.respond = lambda request: Response(401, {"error": "Who are you?"})
    evals.use_case(2)
    evals(f"adapter create app --url {server.url}/ask")
    resume, test, _ = suggested(evals.fails("run --use-case u --model adapter:app", code="auth_failed"))
    server.respond = lambda request: {"answer": request.body["question"]}
    evals(test)
    done = evals(resume)
    assert (done.run["passed"], done.warnings) == (2, [])


def test_the_ids_of_new_cases_lead_to_their_goldens(evals):
    evals.use_case(1)
    (made,) = evals("test-case add --var input=hello").data["ids"]
    evals("golden add --text hi --test-id", made)
    rows = "input\n" + "".join(f"row {n}\n" for n in range(30))
    added = evals("test-case add --file -", stdin=rows).data
    assert (len(added["ids"]), added["clipped"]) == (20, True)
    assert len(evals("test-case add --file - --fields ids", stdin=rows).data["ids"]) == 30


def test_the_example_of_the_mcp_tool_runs_in_the_demo(evals, demo):
    (example,) = re.findall(r"such as (\[.*?\])", (ROOT / "cli/agent/mcp_server.py").read_text(encoding="utf-8"))
    assert evals("", *ast.literal_eval(example)).run["passed"]


def test_a_section_of_the_key_file_that_is_not_read_is_named_unless_it_is_a_key(evals):
    evals.use_case(1)
    evals.write("../home/.evals/config.key", "global: {A: b}\nopenai: {OPENAI_API_KEY: x}\nsk-Made0up1key2here3: y\n")
    warnings = evals("doctor").data["warnings"]
    assert [re.findall("section (.*)that", warning) for warning in warnings] == [["`openai` "], [""]]
    assert evals("validate").data["warnings"] == evals("run --use-case u --model echo").warnings == warnings
    evals.models(m={"provider": "openai", "base_url": "http://127.0.0.1:9", "api_key_env": "OPENAI_API_KEY"})
    assert "`openai`" in evals.fails("run --use-case u", code="missing_key")["error"]


def test_commands_in_answers_and_events_name_the_workspace(evals, server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.yaml").write_text("prompts: ['{{a}}']\nproviders: [echo]\ntests: [{vars: {a: x}}]")
    line = evals("import promptfoo suite.yaml --name p --workspace workspace").data["next"]
    assert evals(line.removeprefix("evals "), status=None).run["use_case"] == "p"
    evals.models(m=server.model())
    evals.use_case(2)
    server.respond = lambda request: Response(400)
    end = evals("run --use-case u --workspace workspace", status=2).events[-1]
    assert evals("sweep logs --workspace workspace").data[-1]["resume"] == end["resume"]
    server.respond = lambda request: request.prompt
    evals(end["resume"].removeprefix("evals "))
    (sample,) = suggested({"suggestion": evals("compare labels --run latest --workspace workspace").data["note"]})
    assert evals(sample).data["count"] == 2
    app = App([], workspace_path="a b")
    assert app.with_workspace("evals x && evals y") == "evals x --workspace 'a b' && evals y --workspace 'a b'"


def test_a_bare_run_takes_the_only_use_case(evals):
    evals.use_case(1)
    assert evals("run --model echo").run["use_case"] == "u"
    evals.use_case(1, name="v")
    assert evals.fails("run --model echo", code="usage")["alternatives"] == ["u", "v"]


def test_an_adapter_that_selects_no_context_is_refused_before_any_call(evals, server):
    server.respond = lambda request: {"answer": "a", "sources": [{"id": "d", "text": "t"}]}
    evals.use_case([{"input": "q", "docs": ["d"]}])
    evals("scorer add --type retrieval --set relevant=docs")
    evals(f"adapter create app --url {server.url}/ask")
    error = evals.fails("run --model adapter:app", code="invalid_config")
    lines = (evals.root / error["path"]).read_text().splitlines()
    assert (lines[error["line"] - 1], server.seen) == ("output: answer", [])
    (lines[error["line"] - 1],) = QUOTED.findall(error["suggestion"])
    evals.write(error["path"], "\n".join(lines))
    assert evals("adapter test app").data["context"] == [{"id": "d", "text": "t"}]
    assert evals("run --model adapter:app").run["score"] == 1


def test_a_blank_in_a_tools_expected_arguments_is_warned_of(evals):
    evals.use_case(1)
    evals("scorer add --type tool-call --tool a --set", 'arguments={id: "{{ input }}"}')
    assert "{{ input }} stays" in evals("validate").data["warnings"][0]


def test_a_dry_search_for_a_prompt_names_a_missing_price(evals, served):
    evals.use_case(60)
    line = "prompt optimize --model m --reflect-with m --version v9 --max-cost 1"
    assert evals.fails(f"{line} --dry-run", code="unknown_price") == evals.fails(line, code="unknown_price")
