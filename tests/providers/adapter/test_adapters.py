import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.support.server import Response, Server, refusal

ASK = """\
args:
  base: {base}
pipeline:
  - name: ask
    request:
      url: "{{{{ args.base }}}}/ask"
      json: {{question: "{{{{ prompt }}}}"}}
output: answer
"""
JOB = """\
args:
  base: {base}
pipeline:
  - name: start
    request: {{url: "{{{{ args.base }}}}/jobs", json: {{question: "{{{{ prompt }}}}"}}}}
  - name: wait
    poll:
      url: "{{{{ reply.link }}}}"
      until: status == 'done'
      every: 0.01
  - select: result
output: text
"""
PATH = "adapters/app.yaml"
RUN = "run --use-case u --model adapter:app"


@pytest.fixture
def app(evals, server):
    """Writes the adapter, with each (old, new) replaced."""

    def write(text=ASK, *changes):
        text = text.format(base=server.url)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        evals.write(PATH, text)

    server.respond = lambda request: {"answer": request.body["question"]}
    return write


def jobs(server, *polls, link="/jobs/{}"):
    """Each job's polls get `polls` in turn, and then its result."""
    questions, left = [], []

    def respond(request):
        if request.method == "POST":
            questions.append(request.body["question"])
            left.append(list(polls))
            return {"link": link.format(len(questions) - 1)}
        number = int(request.path.rpartition("/")[2])
        step = left[number].pop(0) if left[number] else {"status": "done", "result": {"text": questions[number]}}
        return step() if callable(step) else step

    server.respond = respond
    return questions


def place(envelope):
    return envelope["path"], envelope["line"], envelope["step"]


def test_a_new_adapter_works_as_written_and_can_be_listed_and_deleted(evals):
    assert evals("adapter create --name app --dry-run").data["created"] and not evals.files()
    made = evals("adapter create --name app").data
    assert evals(made["next"].removeprefix("evals "), "--input", "ping").data["output"] == "ping"
    assert evals("adapter create --name app").data["created"] is False
    evals.fails("adapter create --name app --url http://127.0.0.1:1/x", code="already_exists")
    evals.fails("adapter create --name ../app", code="invalid_name")
    evals.fails("adapter create --name other --url localhost", code="invalid_url")
    assert [(row["name"], row["steps"]) for row in evals("adapter list").data] == [("app", ["select"])]
    assert evals.fails("adapter test --name ap", code="adapter_not_found")["alternatives"] == ["app"]
    evals.fails("adapter delete --name app", code="confirmation_required")
    evals("adapter delete --name app --yes")
    assert evals("adapter list").data == []


def test_the_commented_steps_of_a_new_adapter_work_too(evals, server):
    evals(f"adapter create --name app --url {server.url}/ask")
    text = (evals.root / PATH).read_text()
    evals.write(PATH, text.replace("# - poll", "- poll").replace("# headers", "headers"))
    evals.write(".env", "APP_KEY=abc")
    server.respond = lambda request: {"id": 7} if request.method == "POST" else {"status": "done", "answer": "yes"}
    assert evals("adapter test --name app").data["output"] == "yes"
    assert [request.path for request in server.seen] == ["/ask", "/ask/7"]
    assert server.seen[0].headers["authorization"] == "Bearer abc"


def test_models_give_their_own_args_and_usage_is_priced(evals, server, app):
    output = "output: {text: answer, input_tokens: used.read, output_tokens: used.written}"
    body = 'json: {question: "{{ prompt }}", k: "{{ args.k }}", tags: "{{ case.tags }}"}'
    app(ASK, ("args:", "args:\n  k: 1"), ('json: {question: "{{ prompt }}"}', body), ("output: answer", output))
    server.respond = lambda r: {"answer": r.body["k"], "used": {"read": 1000, "written": 500}}
    adapter = {"provider": "adapter", "adapter": "app", "price": {"input": 1, "output": 2}}
    evals.models(a=adapter, b=adapter | {"args": {"k": 0}})
    evals.use_case([{"input": "q", "expected": "0", "tags": ["t"]}])
    done = evals("run --use-case u --all-models")
    assert {r["model"]: (r["output"], r["cost_usd"]) for r in done.results} == {"a": ("1", 0.002), "b": ("0", 0.002)}
    assert server.seen[0].body["tags"] == ["t"]
    assert evals("adapter test --name app --model b --use-case u").data["output"] == "0"
    assert evals("adapter test --name app --arg k=5").data["output"] == "5"


def test_a_wrong_selector_names_its_line_and_the_fields_that_were_there(evals, server, app):
    app()
    server.respond = lambda request: {"id": 1, "data": {"answers": [{"text": "hi"}]}, "x-y": 2}
    error = evals.fails("adapter test --name app", code="selector_failed")
    assert place(error) == (PATH, 8, "output") and error["retryable"] is False
    assert error["alternatives"] == ["data.answers[0].text", "id", '"x-y"']
    app(ASK, ("output: answer", f"output: {error['alternatives'][0]}"))
    assert evals("adapter test --name app").data["output"] == "hi"


@pytest.mark.parametrize(
    ("selector", "reply", "expected"),
    [
        ("answer", {"answer": ""}, ""),
        ("answer", {"answer": False}, "false"),
        ("answer", {"answer": {"a": "é"}}, '{"a": "é"}'),
        ("answer", Response(body=b'{"answer": "\\ud800"}'), "\ufffd"),
        ("answer || ''", {"answer": None}, ""),
        ("hits[*].id", {"hits": []}, "[]"),
        ("hits[*].id", {"hits": [{}, {"id": 1}]}, "[1]"),
        ('"@"', Response(body="1.10", headers={"content-type": "text/plain"}), "1.10"),
        ("answer", {"answer": None}, None),
        ("hits[*].idd", {"hits": [{"id": 1}]}, None),
        ('"{a: answr}"', {"answer": 1}, None),
        ("length(answer)", {"answer": 1}, None),
        ("answer", Response(body="<html>"), None),
    ],
)
def test_a_miss_is_never_taken_for_an_answer(evals, server, app, selector, reply, expected):
    app(ASK, ("output: answer", f"output: {selector}"))
    server.respond = lambda request: reply
    if expected is None:
        evals.fails("adapter test --name app", code="selector_failed")
    else:
        assert evals("adapter test --name app").data["output"] == expected


def test_a_selector_that_never_works_stops_the_model_but_one_odd_reply_does_not(evals, server, app):
    app()
    evals.use_case(60)
    server.respond = lambda r: {} if r.body["question"] == "q0" else {"answer": r.body["question"]}
    done = evals(RUN, status=2)
    assert (done.run["errors"], done.run["passed"]) == (1, 59)
    assert done.by_case["c0"]["error"]["message"].startswith(f"{PATH}:8, step output:")
    server.seen.clear()
    server.respond = lambda request: {"text": "x"}
    error = evals.fails(f"{RUN} --concurrency 1", code="selector_failed")
    assert (place(error), error["alternatives"]) == ((PATH, 8, "output"), ["text"])
    assert len(server.seen) < 12


@pytest.mark.parametrize(
    ("old", "new", "code", "line", "step", "offered"),
    [
        ("      url:", "      uri:", "unknown_key", 6, "ask", "url"),
        ("output:", "outpt:", "unknown_key", 8, "outpt", "output"),
        ("{{ prompt }}", "{{ promt }}", "invalid_adapter", 7, "ask", "prompt"),
        ("{{ prompt }}", "{{ reply.id }}", "invalid_adapter", 7, "ask", None),
        ("{{ prompt }}", "{{ prompt", "invalid_adapter", 7, "ask", None),
        ("{{ prompt }}", "{{ lenght(prompt) }}", "invalid_adapter", 7, "ask", "length"),
        ("args.base", "args.bse", "undefined_variable", 6, "ask", "args.base"),
        ("}}/ask", "}}{{ case.input }}", "invalid_adapter", 6, "ask", None),
        ("{{ args.base }}", "{{ case.input }}", "invalid_adapter", 6, "ask", None),
        ("{{ args.base }}", "http://{{ prompt }}.localhost", "invalid_adapter", 6, "ask", None),
        ('{question: "{{ prompt }}"}', """'{"q": "{{ prompt }}"}'""", "invalid_adapter", 7, "ask", None),
        ("    request:", "    select: a\n    request:", "invalid_config", 4, "ask", None),
        ("output: answer", "output: answer[", "invalid_adapter", 8, "output", None),
        ("output: answer", "output: a\nerrors: [{status: 400, step: as}]", "invalid_adapter", 9, "errors", "ask"),
    ],
)
def test_a_mistake_in_the_file_is_found_before_any_call(evals, server, app, old, new, code, line, step, offered):
    app(ASK, (old, new))
    evals.use_case()
    for command in ("validate", "adapter test --name app", RUN):
        error = evals.fails(command, code=code)
        assert place(error) == (PATH, line, step)
        assert offered is None or error["alternatives"][0] == offered
    assert evals("adapter list").data[0]["error"].startswith(f"Line {line}:")
    assert not server.seen


def test_a_broken_adapter_does_not_stop_the_test_of_another(evals, app):
    app()
    evals.write("adapters/broken.yaml", "pipeline: [")
    assert evals("adapter test --name app").data["output"] == "Hello"


def test_arguments_are_checked_against_the_file(evals, server, app):
    app(ASK, (f" {server.url}", ""))
    evals("validate")
    assert place(evals.fails("adapter test --name app", code="missing_argument")) == (PATH, 2, "args")
    evals.write("evals.yaml", "models:\n  m:\n    provider: adapter\n    adapter: app\n    args: {bas: x}\n")
    error = evals.fails("validate", code="unknown_key")
    assert (error["path"], error["line"], error["alternatives"]) == ("evals.yaml", 5, ["base"])
    evals.models(m={"provider": "adapter", "adapter": "app", "args": {"base": "${APP_URL}"}})
    evals("validate")
    assert "APP_URL" in evals.fails("adapter test --name app", code="missing_key")["error"]
    evals.write(".env", f"APP_URL={server.url}/")
    assert evals("adapter test --name app").data["output"] == "Hello"
    assert server.seen[0].path == "/ask"


def test_a_variable_that_a_later_step_lacks_starts_no_job(evals, server, app):
    app(JOB, ("reply.link }}", "reply.link }}/{{ case.inptu }}"))
    evals.use_case()
    error = evals.fails(RUN, code="undefined_variable")
    assert (place(error), error["alternatives"][0]) == ((PATH, 8, "wait"), "case.input")
    assert not server.seen


AWKWARD = ["a/b/../c", "x?y=1&z=2#f", "@other:1/", "%2F%2e%2E +", '"}, "k": {"\\', "${APP_KEY} {{ args.base }}", "é😀"]


def test_case_text_stays_data_everywhere(evals, server, app):
    request = (
        '/ask/{{ prompt }}/x?a={{ prompt }}&b=1"\n      query: {c: "{{ prompt }}"}\n'
        '      headers: {X-Text: "{{ prompt }}", X-Key: "${APP_KEY}"}'
    )
    app(ASK, ('/ask"', request))
    evals.write(".env", "APP_KEY=0123456789")
    evals.use_case([{"input": text, "expected": text} for text in AWKWARD])
    assert evals(RUN).run["passed"] == len(AWKWARD)
    for seen in server.seen:
        ((name, text),), url = seen.body.items(), urlsplit(seen.path)
        assert name == "question" and text in AWKWARD
        assert [unquote(segment) for segment in url.path.split("/")] == ["", "ask", text, "x"]
        assert parse_qs(url.query) == {"a": [text], "b": ["1"], "c": [text]}
        assert seen.headers["x-text"].encode("latin-1").decode() == text


def test_a_form_is_encoded(evals, server, app):
    app(ASK, ("json:", "form:"))
    server.respond = lambda request: {"answer": parse_qs(request.raw.decode())}
    assert json.loads(evals("adapter test --name app --input", "a&b=c+\n").data["output"]) == {"question": ["a&b=c+\n"]}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ('/{{ prompt }}/x"', ".."),
        ('/{{ prompt }}?x=1"', "."),
        ('/ask/{{ prompt }}"', ""),
        ('/ask"\n      headers: {X-Text: "{{ prompt }}"}', "a\r\nX-Other: 1"),
        ('/ask"\n      query: {q: "{{ prompt }}"}', "long " * 20000),
    ],
    ids=["parent", "dot", "empty", "line break", "too long"],
)
def test_text_that_cannot_be_sent_as_data_is_refused(evals, server, app, change, text):
    app(ASK, ('/ask"', change))
    assert evals.fails("adapter test --name app --input", text, code="unsafe_value")["step"] == "ask"
    assert not server.seen


def test_a_failing_poll_does_not_start_its_job_again(evals, server, app):
    app(JOB)
    started = jobs(server, {"status": "running"}, refusal(500), {"status": "running"})
    evals.use_case(2)
    done = evals(f"{RUN} --repeat 2")
    # A repeat that starts late may take over its twin's job, so only the sum of their attempts is fixed.
    assert (done.run["passed"], sum(result["attempts"] for result in done.results)) == (4, 8)
    assert sorted(started) == ["q0", "q0", "q1", "q1"]
    assert len({request.path for request in server.seen if request.method == "GET"}) == 4


def test_a_poll_that_outlasts_an_attempt_does_not_start_its_job_again(evals, server, app):
    app(JOB)
    started = jobs(server, lambda: server.closing.wait() and {})
    evals.use_case(1)
    assert evals(f"{RUN} --timeout 1").run["passed"] == 1
    assert started == ["q0"]


def test_a_job_that_failed_is_started_again_only_if_a_rule_says_so(evals, server, app):
    rule = "errors:\n  - {when: \"status == 'failed'\", code: job_failed, message: 'Failed: {{ reply.why }}'}\n"
    app(JOB, ("output:", f"{rule}output:"))
    started = jobs(server, {"status": "failed", "why": "no GPU"})
    error = evals.fails("adapter test --name app", code="job_failed")
    assert (error["error"], place(error), error["retryable"]) == ("Failed: no GPU", (PATH, 13, "wait"), False)
    app(JOB, ("output:", f"{rule}output:"), ("code:", "retryable: true, code:"))
    evals.use_case(1)
    assert evals(f"{RUN} --retries 1", status=2).results[0]["error"]["code"] == "job_failed"
    assert started == ["Hello", "q0", "q0"]


@pytest.mark.parametrize(
    ("until", "code"),
    [("state == 'done'", "selector_failed"), ("status == done", "selector_failed"), ("ready", "poll_timeout")],
)
def test_a_condition_that_never_holds_is_explained(evals, server, app, until, code):
    app(JOB, ("status == 'done'", f"{until}\n      timeout: 0.05"))
    jobs(server)
    error = evals.fails("adapter test --name app", code=code)
    assert place(error) == (PATH, 9, "wait") and "status" in error["alternatives"]


def test_a_reply_leads_only_to_hosts_that_the_file_names(evals, server, app):
    with Server() as other:
        other.respond = lambda request: {"status": "done", "result": {"text": "far"}}
        app(JOB)
        for link in (other.url, other.url.removeprefix("http:"), f"{server.url}@{other.url.removeprefix('http://')}"):
            jobs(server, link=link + "/{}")
            assert place(evals.fails("adapter test --name app", code="host_not_allowed")) == (PATH, 8, "wait")
        server.respond = lambda request: Response(307, headers={"location": other.url})
        evals.fails("adapter test --name app", code="redirected")
        assert not other.seen
        app(JOB, ("output:", f"hosts: [{other.url}]\noutput:"))
        jobs(server, link=other.url + "/{}")
        assert evals("adapter test --name app").data["output"] == "far"


@pytest.mark.parametrize(
    ("status", "code", "retryable", "line"),
    [
        (404, "not_found", False, 6),
        (401, "auth_failed", False, 5),
        (422, "bad_request", False, 5),
        (429, "rate_limited", True, 5),
        (503, "overloaded", True, 5),
    ],
)
def test_statuses_mean_what_they_do_for_any_model(evals, server, app, status, code, retryable, line):
    app()
    server.respond = lambda request: refusal(status)
    error = evals.fails("adapter test --name app", code=code, status=2 if retryable else 1)
    assert (place(error), error["retryable"], len(server.seen)) == ((PATH, line, "ask"), retryable, 1)
    assert "base_url" not in error["suggestion"] and "api_key_env" not in error["suggestion"]


def test_a_missing_page_for_one_case_fails_that_case_alone(evals, server, app):
    app(ASK, ("/ask", "/{{ case.id }}"))
    server.respond = lambda r: refusal(404) if r.path == "/c0" else {"answer": r.body["question"]}
    evals.use_case(5)
    done = evals(f"{RUN} --concurrency 1", status=2)
    assert (done.run["errors"], done.run["passed"]) == (1, 4)


def test_an_app_that_changed_is_called_again_unless_caching_was_asked_for(evals, server, app):
    app()
    evals.models(cached={"provider": "adapter", "adapter": "app", "cache": True})
    evals.use_case(2)
    assert evals(RUN).run["score"] == evals("run --use-case u --model cached").run["score"] == 1.0
    server.respond = lambda request: {"answer": "worse"}
    assert (evals(RUN).run["score"], len(server.seen)) == (0.0, 6)
    again = evals("run --use-case u --model cached")
    assert (again.run["cached"], len(server.seen)) == (2, 6)
    app(ASK, ("/ask", "/v2/ask"))
    assert evals("run --use-case u --model cached").run["score"] == 0.0


def test_a_sweep_resumes_from_its_plan_with_no_file(evals, server, app):
    app()
    evals.use_case(2)
    working, server.respond = server.respond, lambda request: refusal(500)
    evals(f"{RUN} --retries 0", status=2)
    server.respond = working
    evals("adapter delete --name app --yes")
    assert evals("run --resume latest").run["passed"] == 2
