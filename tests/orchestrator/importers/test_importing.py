"""What `evals import promptfoo` writes, says and refuses."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.orchestrator.conversion import native
from evalsweep.orchestrator.importers.draft import as_yaml
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml
from tests.support.driver import needs_node

IMPORT = "import promptfoo --name u"
KEY = "sk-madeup0123456789ABCDEF"
CONTAINS = {"type": "contains", "value": "a"}


def suite(evals, path="promptfooconfig.yaml", **settings):
    usual = {"prompts": ["{{ q }}"], "providers": ["echo"], "tests": [{"vars": {"q": "a"}, "assert": [CONTAINS]}]}
    return evals.write(path, usual | settings)


def statuses(evals):
    return {case: one["status"] for case, one in evals("run --use-case u", status=None).by_case.items()}


def read(evals, path):
    return (evals.root / path).read_text()


def test_a_plain_suite_becomes_plain_files(evals):
    tests = [
        {
            "description": "Says hi",
            "vars": {"q": "Hi", "tags": "x"},
            "assert": [{"type": "not-icontains", "value": "no"}],
        }
    ]
    default = {"assert": [{"type": "contains", "value": "{{ q }}", "metric": "echoes"}]}
    suite(
        evals,
        tests=tests,
        defaultTest=default,
        prompts=["{{ q }} {{ missing }}{{ tags }}"],
        providers=["openai:gpt-4o"],
    )
    answer = evals(IMPORT).data
    assert [answer[key] for key in ("use_case", "cases", "prompts", "models")] == ["u", 1, ["v1"], ["gpt-4o"]]
    assert read(evals, "use-cases/u/prompts/v1.txt") == "{{ q }} {{ missing | default('') }}{{ var_tags }}\n"
    assert '  - {type: contains, value: "no"' in read(evals, "use-cases/u/cases/cases.yaml").replace("'", '"')
    shared = {"type": "contains", "name": "echoes", "value": "{{ q }}", "template": True, "normalize": "none"}
    assert yaml.safe_load(read(evals, "use-cases/u/config.yaml"))["scorers"] == [shared]
    assert yaml.safe_load(read(evals, "evals.yaml"))["models"]["gpt-4o"]["params"] == {
        "temperature": 0,
        "max_tokens": 1024,
    }
    assert evals("validate").data["warnings"] == []


def test_it_makes_the_workspace_and_a_dry_run_does_not(evals):
    suite(evals)
    assert evals(IMPORT, "--workspace", "new/place", "--dry-run").data["cases"] == 1
    assert not (evals.root / "new").exists()
    evals(IMPORT, "--workspace", "new/place")
    assert evals("run --use-case u --workspace new/place").run["passed"] == 1


def test_importing_again_keeps_edits_unless_forced_and_keeps_other_models(evals):
    evals.write("evals.yaml", "# mine\nmodels:\n  gpt-4o: {provider: mock}\n")
    suite(evals, providers=["openai:gpt-4o"])
    assert evals(IMPORT).data["models"] == evals(IMPORT).data["models"] == ["u-gpt-4o"]
    assert read(evals, "evals.yaml").startswith("# mine\nmodels:\n  gpt-4o: {provider: mock}\n")
    extra = evals.write("use-cases/u/cases/more.csv", "q\nb\n")
    notes = evals.write("use-cases/u/notes.md", "mine")
    evals.fails(IMPORT, code="already_exists")
    evals(IMPORT, "--force")
    assert (extra.exists(), notes.exists()) == (False, True)


def test_what_cannot_be_brought_over_is_refused_with_its_place_or_left_out(evals):
    text = """\
prompts: ['{{ q }}']
providers:
  - echo
  - openai:codex-sdk
tests:
  - vars: {q: a}
    assert:
      - {type: contains, value: a}
      - {type: moderation}
  - vars: {q: a}
    assert: [{type: perplexity}]
  - {vars: {q: a}, options: {storeOutputAs: b}}
"""
    evals.write("promptfooconfig.yaml", text)
    refusal = evals.fails(IMPORT, code="unsupported")
    assert (refusal["path"], refusal["line"], list(evals.files())) == (
        "promptfooconfig.yaml",
        4,
        ["promptfooconfig.yaml"],
    )
    left_out = evals(IMPORT, "--partial").data["left_out"]
    assert left_out == refusal["data"]["left_out"]
    assert sorted(int(line.split(":")[1].split()[0]) for line in left_out) == [4, 9, 11, 12]
    assert statuses(evals) == {"test-1": "pass", "test-2": "unscored"}
    assert len(evals("run --use-case u --tag partial", status=None).results) == 2


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"redteam": {"plugins": ["pii"]}}, "red-team"),
        ({"tests": [{"assert": [{"type": "promptfoo:redteam:pii"}]}]}, "red-team"),
        ({"extensions": ["file://hooks.js:all"]}, "extensions"),
        ({"providers": [{"id": "anthropic:claude-agent-sdk", "config": {"settings": "deny.json"}}]}, "`settings`"),
        ({"tests": [{"threshold": 0.5, "assert": [CONTAINS, {"type": "cost"}]}]}, "needs a `threshold`"),
        ({"tests": [{"vars": {"q": "file://.env"}, "options": {"transformVars": "vars"}}]}, "a text file"),
        ({"prompts": ["{{ q | shout }}"]}, "shout"),
        ({"prompts": ["{{ env.MY_TOKEN }}"]}, "key"),
        ({"prompts": ["file://missing.txt"]}, "missing.txt"),
        ({"tests": "https://example.com/tests.csv"}, "not fetched"),
        ({"tests": [{"vars": {"q": "file://.env"}}]}, "keys"),
        ({"tests": [{"assert": [{"$ref": "#/nowhere"}]}]}, "nowhere"),
        ({"tests": [{"assert": [{"type": "similar", "value": "a", "provider": "transformers:x"}]}]}, "transformers"),
        ({"tests": [{"options": {"temperature": 1}}, {"vars": {}}]}, "temperature"),
        ({"tests": [{"providers": ["other"]}]}, "names none"),
        ({"tests": "{{ env.NOT_SET }}"}, "set that"),
        ({"tests": "file://made.js"}, "`bleu`"),
        ({"tests": "file://seen.py", "prompts": ["{% if q %}a{% endif %}"]}, "only be printed"),
        ({"prompts": ["file://seen.py:ask"]}, "images"),
        ({"tests": [{"vars": {"api_key": KEY}}]}, "holds a key"),
        ({"providers": [f"exec: app --token {KEY}"]}, "holds a key"),
        ({"tests": [{"assert": [{"type": "python", "value": f"ask('{KEY * 2}')"}]}]}, "holds a key"),
        ({"env": {"APP_KEY": KEY}, "tests": [{"vars": {"q": KEY}}]}, "key"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(evals, settings, word):
    evals.write(".env", "A=b")
    evals.write("seen.py", "def ask(context): return [{'role': 'user', 'content': [{'type': 'image_url'}]}]")
    evals.write("made.js", "module.exports = [{vars: {}, assert: [{type: 'bleu'}]}]")
    suite(evals, **settings)
    assert word in evals.fails(IMPORT, code="unsupported")["error"]
    assert sorted(evals.files()) == [".env", "made.js", "promptfooconfig.yaml", "seen.py"]


def test_tests_that_choose_their_prompts_are_run_with_those_alone(evals):
    prompts = [{"raw": "{{ q }}", "label": "plain"}, {"raw": "{{ q | upper }}", "label": "loud"}]
    test = {"vars": {"q": "a"}, "assert": [CONTAINS]}
    suite(evals, prompts=prompts, tests=[test | {"prompts": ["plain"]}, test])
    evals(IMPORT)
    evals.fails(evals(IMPORT).data["next"].removeprefix("evals "), code="gate_failed", status=3)
    assert statuses(evals) == {"test-1.plain": "pass", "test-2.plain": "pass", "test-2.loud": "fail"}


@pytest.mark.parametrize(
    ("test", "word"),
    [
        ({"assert": [{"type": "bleu", "value": "a"}]}, "`bleu`"),
        ({"assert": [CONTAINS | {"transform": "output"}]}, "`transform`"),
        ({"assert": [{"type": "contains", "value": "{{ q | upper }}"}]}, "template"),
        ({"assert": [{"type": "equals", "value": {"a": 1}}]}, "`equals`"),
        ({"options": {"prefix": "a"}}, "`prefix`"),
        ({"vars": {"q": "file://cat.png"}}, "cat.png"),
        ({"vars": {"q": "{{ n | upper }}", "n": "a"}}, "template in `q`"),
        ({"vars": {"q": '[{"role": "user", "content": "a"}]'}}, "JSON in `q`"),
    ],
)
def test_a_generated_test_with_what_is_not_read_stops_the_run(evals, test, word):
    evals.write("made.py", "import json\ndef generate_tests():\n    return json.load(open('made.json'))")
    evals.write("made.json", json.dumps([test]))
    suite(
        evals,
        tests="file://made.py",
        providers=[{"id": "openai:m", "config": {"apiBaseUrl": "http://127.0.0.1:1", "apiKey": "none"}}],
    )
    assert evals(IMPORT).data["cases"] == 0
    assert word in evals.fails("run --use-case u", code="code_failed")["error"]


def test_generated_values_are_tidied_for_anthropic_and_put_into_any_rubric(evals, server, monkeypatch):
    test = {"vars": {"q": "a\n\n  b"}, "assert": [{"type": "g-eval", "value": "kind {{ q }}", "threshold": 0.9}]}
    evals.write("made.py", f"def generate_tests():\n    return [{test}]")
    model = {"id": "anthropic:m", "config": {"apiBaseUrl": server.url}}
    judge = {"id": "openai:j", "config": {"apiBaseUrl": f"{server.url}/v1", "apiKey": "none"}}
    suite(evals, tests="file://made.py", providers=[model], defaultTest={"options": {"provider": judge}})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    server.respond = lambda request: '{"reason": "r", "score": 0.75}' if request.body["model"] == "j" else "ok"
    evals(IMPORT)
    assert statuses(evals) == {"test-1-1": "fail"}
    assert server.seen[0].prompt == "a\nb"
    assert b"kind a\\n\\n  b" in server.seen[1].raw


def test_generated_code_is_in_no_case_and_is_not_guessed_if_it_changes(evals):
    made = "{'vars': {'q': 'a'}, 'assert': [{'type': 'python', 'value': f'output != {os.getpid()}'}]}"
    evals.write("made.py", f"import os\ndef generate_tests():\n    return [{made}]")
    suite(evals, tests="file://made.py")
    evals(IMPORT)
    assert "output !=" not in evals("test-case list --use-case u").out
    assert statuses(evals) == {"test-1-1": "error"}


def test_a_test_with_its_own_provider_or_output_is_run_with_that_alone(evals, server):
    own = {"id": "openai:chat:own", "config": {"apiBaseUrl": f"{server.url}/v1", "apiKey": "none"}}
    test = {"vars": {"q": "a"}, "assert": [CONTAINS]}
    suite(evals, tests=[test, test | {"provider": own}, test | {"providerOutput": "b"}], evaluateOptions={"repeat": 2})
    commands = evals(IMPORT).data["next"].split(" && ")
    results = [one for command in commands for one in evals(command.removeprefix("evals "), status=None).results]
    wanted = [("test-1", "echo", "pass"), ("test-2", "own", "pass"), ("test-3", "u-recorded", "fail")]
    assert sorted((one["case"], one["model"], one["status"]) for one in results) == sorted(wanted * 2)
    evals.fails("run --use-case u", code="model_required")


@pytest.mark.parametrize(
    ("settings", "models"),
    [
        ({"defaultTest": {"provider": "openai:a"}}, ["a", "judge-a"]),
        (
            {"defaultTest": {"options": {"provider": "openai:a"}}, "commandLineOptions": {"grader": "openai:b"}},
            ["echo", "judge-b"],
        ),
    ],
)
def test_the_grader_is_found_wherever_promptfoo_looks(evals, settings, models):
    suite(evals, tests=[{"assert": [{"type": "llm-rubric", "value": "x"}]}], **settings)
    evals(IMPORT)
    assert list(yaml.safe_load(read(evals, "evals.yaml"))["models"]) == models


@given(st.lists(st.text(" \n\r\t-:#'\"|>.01ae{é\x85\u2028\ufeff\x1b", max_size=8), min_size=2, max_size=4))
def test_any_text_is_read_back_as_it_was_written(texts):
    rows = [{"id": "a", "text": text, "scorers": [{"type": "exact", "value": text + "\n\n"}]} for text in texts]
    assert native(parse_yaml(as_yaml(rows))) == rows


def test_a_suite_that_grows_without_end_is_refused(evals):
    suite(evals, tests=[{"vars": {f"v{n}": list("abcdefghij") for n in range(9)}}])
    evals.fails(IMPORT, code="limit_exceeded")
    suite(evals, loop={"again": {"$ref": "#/loop"}})
    evals.fails(IMPORT, code="limit_exceeded")


def test_every_other_key_is_in_the_changes(evals):
    provider = {"id": "openai:gpt-4o", "config": {"temprature": 1}}
    test = {
        "asserts": [],
        "vars": {},
        "options": {"timeout": 1},
        "assert": [{"type": "llm-rubric", "value": "x", "note": 1}],
    }
    suite(evals, providers=[provider], tests=[test], outputPath="o.json", evaluateOptions={"repeat": 2}, sharing=True)
    changes = "\n".join(evals(IMPORT).data["changes"])
    words = ("temprature", "asserts", "timeout", "note", "outputPath", "repeat", "sharing", "own wording", "was chosen")
    assert [word for word in words if word not in changes] == []


def test_a_reference_that_promptfoo_leaves_as_text_is_in_the_changes(evals):
    evals.write("app.py", "def call_api(prompt, options, context): ...")
    suite(evals, providers=[{"id": "file://app.py", "config": {"a": "{{ env.ONE }}", "b": "${OTHER}"}}])
    assert "${OTHER} is read from the environment" in " ".join(evals(IMPORT).data["changes"])


def test_no_key_is_copied_or_shown(evals, server, monkeypatch):
    evals.write(
        "app.py", "def call_api(prompt, options, context):\n    return {'output': options['config']['apiKey'][-1]}"
    )
    config = {"method": "POST", "headers": {"Authorization": f"Bearer {KEY}2"}, "body": {"api_key": f"{KEY}3"}}
    providers = [
        {"id": "openai:chat:m", "config": {"apiKey": f"{KEY}1", "apiBaseUrl": f"{server.url}/v1"}},
        {"id": f"{server.url}/ask?token={KEY}4", "config": config},
        {"id": "file://app.py", "config": {"apiKey": f"{KEY}a"}},
    ]
    path = suite(evals, providers=providers, env={"OTHER_API_KEY": f"{KEY}6"})
    done = evals(IMPORT)
    path.unlink()
    assert KEY not in done.out
    assert [name for name, content in evals.files().items() if KEY.encode() in content] == []
    for name in ("OPENAI_API_KEY", "HTTP_AUTHORIZATION", "HTTP_API_KEY", "HTTP_TOKEN", "APP_API_KEY"):
        assert f"Set {name} " in done.out
        monkeypatch.setenv(name, f"{name}-a")
    server.respond = lambda request: "a"
    assert [run["passed"] for run in evals("run --use-case u").data["runs"]] == [1, 1, 1]
    assert {seen.headers["authorization"] for seen in server.seen} == {
        "Bearer OPENAI_API_KEY-a",
        "Bearer HTTP_AUTHORIZATION-a",
    }


def test_an_address_in_a_variable_that_only_promptfoo_reads_is_kept(evals, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE_URL", "http://127.0.0.1:9/v1")
    suite(evals, providers=["openai:m"])
    evals(IMPORT)
    assert "base_url: ${OPENAI_API_BASE_URL}" in read(evals, "evals.yaml")


def test_an_azure_deployment_and_version_in_variables_are_written_out(evals, server, monkeypatch):
    config = {"apiBaseUrl": server.url, "apiVersion": "{{ env.VERSION }}"}
    suite(evals, providers=[{"id": "azure:chat:{{ env.DEPLOYMENT }}", "config": config}])
    assert "set that" in evals.fails(IMPORT, code="unsupported")["error"]
    for name, value in {"DEPLOYMENT": "d", "VERSION": "2025-01-01", "AZURE_API_KEY": "made-up"}.items():
        monkeypatch.setenv(name, value)
    evals(IMPORT)
    evals("run --use-case u", status=None)
    assert server.seen[0].path == "/openai/deployments/d/chat/completions?api-version=2025-01-01"


def test_an_http_service_is_sent_a_conversation_as_data_and_a_lone_message_as_text(evals, server):
    chat = [{"role": "system", "content": "s"}, {"role": "user", "content": "{{ q }}"}]
    provider = {"id": server.url, "config": {"method": "POST", "body": {"m": "{{ prompt }}"}}}
    suite(evals, providers=[provider], prompts=["{{ q }}", json.dumps(chat)])
    server.respond = lambda request: {"a": 1}
    evals(evals(IMPORT).data["next"].removeprefix("evals "))
    assert sorted((seen.body["m"] for seen in server.seen), key=len) == ["a", [chat[0], chat[1] | {"content": "a"}]]


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_files_saved_on_windows_give_the_same_use_case(evals, start):
    texts = {"p.txt": "A\n{{ q }}\n---\nB\n", "t.csv": "q,__expected\na,contains: a\n\n"}
    texts["promptfooconfig.yaml"] = "prompts: file://p.txt\nproviders: [echo]\ntests: file://t.csv\n"
    for mark, ending in (("", "\n"), (start, "\r\n")):
        for name, text in texts.items():
            evals.write(name, mark + text.replace("\n", ending))
        assert evals(IMPORT).data["prompts"] == ["p", "p-2"]  # the second would be refused if a file differed


def test_none_of_its_code_is_run_and_code_outside_the_workspace_is_called_in_its_own_folder(evals, tmp_path):
    code = "open('ran', 'w').close()\ndef get_assert(output, context):\n    return output == open('word.txt').read()"
    evals.write("../suite/check.py", code)
    evals.write("../suite/word.txt", "a")
    tests = [{"vars": {"q": ["a", "b"]}, "assert": [{"type": "python", "value": "file://check.py"}]}]
    answer = evals(IMPORT, "--file", suite(evals, "../suite/promptfooconfig.yaml", tests=tests).parent).data
    assert not list(tmp_path.rglob("ran"))
    assert any("outside the workspace" in line for line in answer["changes"])
    assert statuses(evals) == {"test-1": "pass", "test-1-2": "fail"}


def test_without_node_it_imports_and_the_run_says_what_is_missing(evals, monkeypatch):
    suite(evals, tests=[{"assert": [{"type": "javascript", "value": "true"}]}])
    monkeypatch.setenv("PATH", "")
    assert "Node.js" in " ".join(evals(IMPORT).data["changes"])
    assert "Node.js" in evals.fails("run --use-case u", code="program_not_found")["error"]


def test_an_image_variable_reaches_the_model_as_an_image(evals, served):
    evals.write("cat.png", b"\x89PNG\r\n\x1a\n")
    parts = [{"type": "text", "text": "{{ q }}"}, {"type": "image_url", "image_url": {"url": "{{ photo }}"}}]
    prompt, test = json.dumps([{"role": "user", "content": parts}]), {"vars": {"q": "a", "photo": "file://cat.png"}}
    suite(evals, prompts=[prompt], providers=["openai:gpt-4o"], tests=[test])
    evals(IMPORT)
    evals("run --use-case u --model m")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    assert served.seen[0].body["messages"][0]["content"] == [{"type": "text", "text": "a"}, image]


@needs_node
def test_the_other_graded_assertions_reach_their_models(evals, server):
    grader = {"id": "openai:chat:j", "config": {"apiBaseUrl": f"{server.url}/v1", "apiKey": "none"}}
    checks = {
        "criteria": {"type": "g-eval", "value": ["high", "low"]},
        "relevant": {"type": "answer-relevance", "threshold": 0.8},
        "faithful": {"type": "context-faithfulness", "contextTransform": "'hi' + 'gh'", "threshold": 0.9},
        "similar": {"type": "similar", "value": ["b", "a"], "provider": grader | {"id": "openai:embedding:e"}},
    }
    tests = [{"description": name, "vars": {"q": "a"}, "assert": [check]} for name, check in checks.items()]
    suite(evals, tests=tests, defaultTest={"options": {"provider": grader}})

    def respond(request):
        if texts := request.body.get("input"):
            return {
                "data": [{"index": n, "embedding": [1, 0] if text == "a" else [0, 1]} for n, text in enumerate(texts)]
            }
        return json.dumps({"reason": "r", "score": 1 if "high" in request.prompt else 0.5})

    server.respond = respond
    evals(IMPORT)
    assert statuses(evals) == {"criteria": "pass", "relevant": "fail", "faithful": "pass", "similar": "pass"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "prompts: [a]\nproviders: [echo]\ntests: file://tests.csv"),
        ("config.json", '{"prompts": ["a"], "providers": [{"id": "echo"}], "tests": [{"vars": {"input": 1}}]}'),
        ("tests.yaml", "- vars: {input: a}\n  assert: [{type: equals, value: a}]"),
        ("tests.csv", "input,__expected\na,contains: a"),
    ],
)
def test_a_promptfoo_file_among_cases_names_the_command(evals, name, text):
    evals.use_case(1)
    refusal = evals.fails("test-case add --use-case u --file", evals.write(name, text), code="invalid_case")
    assert "evals import promptfoo" in refusal["suggestion"]
    evals.write(f"use-cases/u/cases/{name}", text)
    assert "evals import promptfoo" in evals.fails("validate", code="invalid_case")["suggestion"]


def test_such_a_column_is_read_if_the_use_case_names_it(evals):
    evals.use_case([{"input": "a", "__expected": "a"}], columns={"expected": "__expected"})
    assert evals("run --use-case u --model echo").run["passed"] == 1


def test_a_table_as_a_spreadsheet_saves_it_loses_no_check_unsaid(evals):
    suite(evals, tests="file://tests.csv")
    evals.write("tests.csv", "q,__EXPECTED,\r\na,b,\r\n  \r\n")
    answer = evals(IMPORT).data
    assert answer["cases"] == 1
    assert "Only `__expected` is a check" in answer["changes"][0]
    evals.write("tests.csv", "My tests,\nq,__expected\na,b\n")
    assert "must be the header" in evals.fails(f"{IMPORT} --force", code="unsupported")["error"]
