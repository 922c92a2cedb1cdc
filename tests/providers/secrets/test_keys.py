import base64
import json
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from evalsweep.cli.framework import registry
from tests.support.driver import needs_git
from tests.support.server import Response, refusal

RUN = "run --use-case u --no-cache"
SECRETS = {
    place: f"{place}/9f8e+7d6c5b4a"
    for place in ("variable", "header", "query", "argument", "body", "shared", "parameter", "dotenv")
} | {"login": "login-9f8e7d6c5b4a"}
PASTED = "sk-proj-9f8e7d6c5b4aABCDEF"
TRACE = "7d6c5b4a"  # in every secret above, however it is escaped


def home_file(name, content):
    path = Path.home() / ".evals" / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def keyed(evals, server):
    evals.models(m=server.model(api_key_env="MY_KEY"))
    evals.use_case(1)

    def sent():
        evals(RUN)
        return server.seen[-1].headers["authorization"].removeprefix("Bearer ")

    return sent


def test_the_four_sources_win_in_order(evals, keyed, monkeypatch):
    error = evals.fails(RUN, code="missing_key")
    assert "MY_KEY" in error["error"]
    assert evals("doctor").data["keys"] == [{"name": "MY_KEY", "source": None}]
    home_file("config.json", '{"global": {"MY_KEY": "from-json"}}')
    assert keyed() == "from-json"
    home_file("config.key", "global:\n  MY_KEY: 0012\n")
    assert keyed() == "0012"
    evals.write(".env", "MY_KEY=from-dotenv\n")
    monkeypatch.setenv("MY_KEY", "")
    assert keyed() == "from-dotenv"
    monkeypatch.setenv("MY_KEY", "from-environment\n")
    assert keyed() == "from-environment"
    losers = [".env", "~/.evals/config.key", "~/.evals/config.json"]
    assert evals("doctor").data["keys"] == [{"name": "MY_KEY", "source": "environment", "overrides": losers}]


@pytest.mark.parametrize(
    "text",
    ["\ufeffMY_KEY=a$b\r\n", "export MY_KEY='a$b'", '# note\n\nMY_KEY = "a$b"  # mine\n', "odd line\nMY_KEY=a$b \n"],
)
def test_a_dotenv_as_people_write_it(evals, keyed, text):
    evals.write(".env", text)
    assert keyed() == "a$b"


def test_a_bad_line_for_another_name_is_a_finding_and_not_noise_on_standard_error(evals, keyed):
    evals.write(".env", "MY_KEY=abc\n\nodd line\n")
    assert evals.apart(f"{RUN} --quiet").err == ""
    assert evals("doctor").data["warnings"] == ["Line 3 of .env can't be read, and is ignored."]


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        (".env", f"A=1\nMY_KEY: {PASTED}\n", 2),
        (".env", f"MY_KEY={PASTED}".encode("utf-16"), None),
        ("config.key", f"global:\n  MY_KEY: {PASTED}: x\n", 2),
        ("config.key", f"MY_KEY: {PASTED}\n", None),
        ("config.key", f"global:\n  MY_KEY={PASTED}\n", None),
        ("config.json", f'{{"global":\n{{"MY_KEY": {PASTED}}}}}', 2),
    ],
)
def test_a_key_file_that_cannot_be_read_is_named_and_not_quoted(evals, keyed, name, content, line):
    (evals.write if name == ".env" else home_file)(name, content)
    done = evals(f"{RUN} --verbose", status=1)
    assert (done.envelope["code"], done.envelope.get("line")) == ("invalid_key_file", line)
    assert done.envelope["path"].endswith(name)
    examined = evals("doctor")
    assert examined.data["problems"][0]["code"] == "invalid_key_file"
    assert TRACE not in done.out + done.err + examined.out


@pytest.mark.parametrize(
    "flags",
    [
        f"--api-key {PASTED}",
        f"--api-key={PASTED}",
        f"--api-key-env {PASTED}",
        f"--api-key-env=gsk_9f8e{TRACE}ABCDEF",
        f"--api-key-env f0e1d2c3b4a59687{TRACE}00112233",
        f"--set stream=true api_key={TRACE}",
        f"--set api_key_env={TRACE}-x",
        f"--set 'headers={{Authorization: Bearer {TRACE}}}'",
        f"--set 'headers={{X-Gateway-Token: abcd{TRACE}}}'",
        f"--param api_key={TRACE}",
        f"--base-url http://me:{TRACE}@127.0.0.1:1/v1",
        f"--base-url http://127.0.0.1:1/v1?key={TRACE}",
    ],
)
def test_a_key_in_a_flag_is_refused_and_not_repeated(evals, flags):
    done = evals(f"model add --name m --provider openai --verbose {flags}", status=1)
    assert done.envelope["code"] == "key_not_allowed" and ".env" in done.envelope["suggestion"]
    assert TRACE not in done.out + done.err and not evals.files()


def test_flags_that_only_name_a_key_are_taken(evals):
    evals(
        "model add --name m --provider openai --api-key-env Team2_key --param max_tokens=10000000 stop_token=END_OF_IT",
        *("--set", 'headers={Authorization: "Bearer ${OTHER_KEY}"}', "--base-url", "http://127.0.0.1:1/?key=${K}"),
    )
    error = evals.fails("model add --name n --provider openai --api-key-env '${MY_KEY}'", code="invalid_config")
    assert "MY_KEY" in error["suggestion"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (f"api_key_env: {PASTED}", "key_not_allowed"),
        (f"api_key: {TRACE}", "unknown_key"),
        (f"params: {{api_key: {TRACE}}}", "key_not_allowed"),
        (f"command: [app, --key, {PASTED}]", "key_not_allowed"),
        (f"price: {{api_key:{TRACE}}}", "unknown_key"),
        (f"headers: {{Authorization: Bearer {TRACE}: x}}", "invalid_yaml"),
        (f"headers: Bearer {TRACE}", "invalid_config"),
        (f"api: {PASTED}", "invalid_config"),
    ],
)
def test_an_error_about_a_line_with_a_key_does_not_repeat_it(evals, line, code):
    evals.write("evals.yaml", f"models:\n  m:\n    provider: openai\n    {line}\n")
    evals.use_case(1)
    for command in (RUN, "validate", "model list"):
        done = evals(f"{command} --verbose", status=1)
        assert (done.envelope["code"], done.envelope["path"], done.envelope["line"]) == (code, "evals.yaml", 4)
        assert TRACE not in done.out + done.err
    assert TRACE not in evals("doctor").out
    assert not line.startswith("api_key") or ".env" in done.envelope["suggestion"]


def test_ordinary_settings_are_not_masked_in_answers(evals, server, monkeypatch):
    monkeypatch.setenv("APP_ENV", "production")
    text = "Shakespeare production created_at something"
    request = {
        "url": f"{server.url}/?keyword=something",
        "headers": {"X-Author": "Shakespeare", "X-Stage": "${APP_ENV}"},
        "json": {"sort_key": "created_at"},
    }
    evals.write("adapters/app.yaml", {"pipeline": [{"request": request}], "output": "text"})
    server.respond = lambda request: {"text": text}
    assert evals("adapter test --name app").data["output"] == text


def leaky_workspace(evals, server, monkeypatch):
    """Two models with a key in every place that takes one."""
    monkeypatch.setenv("MY_KEY", SECRETS["variable"])
    evals.write(".env", f"APP_KEY={SECRETS['dotenv']}\n")
    address = server.url.replace("//", f"//me:{SECRETS['login']}@")
    url = f"{address}/v1?api-key={quote(SECRETS['query'], safe='')}"
    request = {
        "url": url,
        "query": {"token": SECRETS["parameter"]},
        "headers": {"X-Own": "${APP_KEY}", "X-Given": "{{ args.api_key }}"},
        "json": {"auth": {"password": SECRETS["body"]}, "question": "{{ prompt }}"},
    }
    adapter = {"args": {"api_key": None}, "headers": {"X-Api-Key": SECRETS["shared"]}, "output": "text"}
    evals.write("adapters/app.yaml", adapter | {"pipeline": [{"request": request}]})
    evals.models(
        m=server.model(base_url=url, api_key_env="MY_KEY", headers={"X-Token": SECRETS["header"]}),
        app={"provider": "adapter", "args": {"api_key": SECRETS["argument"]}, "cache": True},
    )
    evals.use_case(2, scorers=[{"type": "exact"}])


def test_a_key_is_in_no_output_and_no_stored_byte(evals, server, monkeypatch):
    def echo(request):
        login = request.headers["authorization"].removeprefix("Basic ")
        opened = base64.b64decode(login).decode() if login != request.headers["authorization"] else ""
        keyed = [value for name, value in request.headers.items() if name.startswith(("x-", "auth"))]
        return " ".join([request.path, *keyed, opened, json.dumps(request.body.get("auth"))])

    def answer(request):
        return {"text": echo(request)} if "question" in request.body else echo(request)

    leaky_workspace(evals, server, monkeypatch)
    own, shown = set(evals.files()), []

    def show(line, status=0):
        done = evals(f"{line} --verbose", status=status)
        shown.append(done.out + done.err)
        return done

    for server.respond, status in (
        (lambda request: refusal(401, message=echo(request)), 1),
        (lambda request: Response(500, echo(request).replace("/", "\\/")), 2),
        (answer, 0),
    ):
        show("run --use-case u --all-models --retries 1 --output out.json", status)
        show("adapter test --name app", status)
        show("doctor --ping", status)
    resumed = show(f"run --resume {evals('sweep list').data[-1]['sweep']}")
    assert [result["output"].count("***") >= 3 for result in resumed.results] == [True] * 4
    for line in ("run --use-case u --all-models --explain", "run --use-case u --all-models --dry-run", "model list"):
        show(line)
    for line in ("adapter list", "doctor", "validate", "cache show", "query runs --all", "sweep logs --id latest"):
        show(line)
    for run in evals("query runs").data:
        show(f"query results --run {run['id']} --all")
    if "report" in registry.commands():
        for style in ("html", "markdown", "junit", "csv"):
            show(f"report --sweep latest --format {style}")
    if "sweep export" in registry.commands():
        show("sweep export --id latest --output exported")

    sent = " ".join(echo(request) for request in server.seen)
    assert [name for name, key in SECRETS.items() if key not in sent and quote(key, safe="") not in sent] == []
    files = [path for path in evals.root.rglob("*") if path.is_file()]
    stored = {name: path.read_bytes() for path in files if (name := path.relative_to(evals.root).as_posix()) not in own}
    assert {".evals/cache.db", ".evals/index.db", "out.json"} <= stored.keys()
    for trace in (TRACE, base64.b64encode(f"me:{SECRETS['login']}".encode()).decode()):
        assert [text for text in shown if trace in text] == []
        assert [name for name, content in stored.items() if trace.encode() in content] == []


def test_doctor_says_what_each_model_needs_and_calls_nothing(evals, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", PASTED)
    evals.models(open=server.model(), gpt={"provider": "openai"}, app={"provider": "adapter"})
    evals.write("adapters/app.yaml", "pipeline: [{selct: a}]\noutput: a\n")
    done = evals("doctor")
    assert [(row["name"], row["needs"], row["status"]) for row in done.data["models"]] == [
        ("open", [], "ready"),
        ("gpt", ["OPENAI_API_KEY"], "missing_key"),
        ("app", [], "unknown_key"),
    ]
    sources = {row["name"]: row["source"] for row in done.data["keys"]}
    assert sources == {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": "environment"}
    assert [problem["code"] for problem in done.data["problems"]] == ["missing_key", "unknown_key"]
    assert not done.data["healthy"] and not server.seen and TRACE not in done.out


def test_doctor_pings_each_model_once(evals, server):
    evals.models(good=server.model("good"), bad=server.model("bad"))
    server.respond = lambda request: "OK" if request.body["model"] == "good" else refusal(401)
    done = evals("doctor --ping", status=1)
    assert [row["status"] for row in done.data["models"]] == ["answered", "auth_failed"]
    assert (done.envelope["code"], len(server.seen)) == ("auth_failed", 2)
    assert evals("doctor --ping --model good").data["healthy"]


@needs_git
def test_doctor_warns_of_a_dotenv_that_git_would_commit(evals):
    subprocess.run(["git", "init", "-q"], check=True)
    evals.write(".env", "A_KEY=1")
    assert ".gitignore" in evals("doctor").data["warnings"][0]
    evals.write(".gitignore", ".env")
    assert evals("doctor").data["warnings"] == []
