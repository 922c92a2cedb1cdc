import json
import re
from collections import Counter

import pytest

from evalsweep.providers.errors import Fault
from evalsweep.providers.wires import endings
from tests.support.batches import Batches
from tests.support.driver import until
from tests.support.platforms import KILLED
from tests.support.server import refusal

RUN = "run --use-case u --batch"
PROMPTS = [f"q{n}" for n in range(6)]


def configure(evals, server, provider):
    url = server.url + "/v1" * (provider == "openai")
    settings = {"price": {"input": 1000, "output": 2000}, "params": {"max_tokens": 5}}
    evals.models(m={"provider": provider, "model": "m", "base_url": url, **settings})
    evals.use_case(6)
    return Batches(server)


@pytest.fixture(params=["openai", "anthropic", "gemini"])
def batches(request, evals, server):
    return configure(evals, server, request.param)


def test_results_are_matched_by_id_priced_at_half_and_cached(evals, batches):
    evals.use_case([{"id": n, "input": f"é\u2028{n}", "expected": f"é\u2028{n}"} for n in range(6)])
    done = evals(RUN)
    assert (done.run["score"], done.data["cost_usd"]) == (1.0, pytest.approx(6 * 0.02 / 2))
    (job,) = batches.jobs.values()
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", custom_id) for custom_id in job.items)
    assert [event["status"] for event in done.events if event["event"] == "batch"] == ["submitted", "ended"]
    assert evals(RUN).run["cached"] == 6
    assert len(batches.jobs) == 1


def test_failed_expired_and_lost_items_are_retried_but_invalid_ones_are_not(evals, batches):
    first = {"q0": "broken", "q1": "expired", "q2": "lost"}
    batches.fate = lambda prompt: "invalid" if prompt == "q3" else first.pop(prompt, "ok")
    done = evals(RUN, status=2)
    assert [job.prompts for job in batches.jobs.values()] == [PROMPTS, ["q0", "q1", "q2"]]
    assert Counter(result["status"] for result in done.results) == {"pass": 5, "error": 1}
    assert (done.by_case["c3"]["error"]["code"], done.by_case["c0"]["attempts"]) == ("bad_request", 2)


def test_an_item_that_is_no_answer_is_in_the_cost(evals, batches, monkeypatch):
    monkeypatch.setattr(endings, "_FAULTS", dict.fromkeys(["stop", "end_turn"], Fault.REJECTED))
    done = evals(RUN, status=2)
    assert (done.run["errors"], done.data["cost_usd"]) == (6, pytest.approx(6 * 0.02 / 2))


@pytest.mark.parametrize(("outage", "patience", "status"), [(3, 60, 0), (10**9, 1, 2)])
def test_polling_waits_out_an_outage_for_its_patience(evals, server, outage, patience, status, monkeypatch):
    batches, failures = configure(evals, server, "anthropic"), iter(range(outage, 0, -1))
    monkeypatch.setattr("evalsweep.orchestrator.calls.pacing.retries.back_off", lambda failures: 0.05)
    server.respond = lambda request: refusal(503) if batches.jobs and next(failures, 0) else batches.respond(request)
    done = evals(f"{RUN} --retries 0 --patience {patience}", status=status)
    assert [event["event"] for event in done.events].count("waiting") == 1
    server.respond = batches.respond
    assert (evals("run --resume latest").run["passed"], len(batches.jobs)) == (6, 1)


def test_retries_are_finite(evals, batches):
    batches.fate = lambda prompt: "expired"
    done = evals(f"{RUN} --retries 1", status=2)
    assert (len(batches.jobs), done.run["errors"]) == (2, 6)


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 2), ("MOST_BYTES", 450)])
def test_jobs_are_split_at_the_limits(evals, batches, monkeypatch, limit, value):
    for api in ("openai.OpenAiBatches", "anthropic.AnthropicBatches", "gemini.GeminiBatches"):
        monkeypatch.setattr(f"evalsweep.providers.batches.{api}.{limit}", value)
    assert evals(RUN).run["passed"] == 6
    assert len(batches.jobs) in (2, 3)
    assert batches.billed == PROMPTS


def test_a_full_queue_leads_to_smaller_jobs(evals, server):
    batches = configure(evals, server, "openai")
    batches.room = 3
    assert evals(RUN).run["passed"] == 6
    assert [len(job.items) for job in batches.jobs.values()] == [6, 3, 3]


def test_the_process_may_leave_and_collect_later(evals, batches):
    batches.held = True
    left = evals.fails(f"{RUN} --no-wait", code="batch_pending", status=2)
    assert f"--resume {left['data']['sweep']}" in left["suggestion"]
    evals.fails("run --resume latest --no-wait", code="batch_pending", status=2)
    batches.held = False
    assert evals("run --resume latest").run["passed"] == 6
    assert len(batches.jobs) == 1


def test_a_kill_before_the_jobs_id_arrives_does_not_pay_twice(evals, server, batches):
    evals(f"{RUN} --no-cache")  # a job of the same size, which must not be taken for the lost one
    batches.after_create = lambda job: server.closing.wait() and None
    process = evals.start(RUN)
    until(lambda: len(batches.jobs) == 2)
    process.kill()
    evals.finish(process, status=KILLED)
    assert evals("run --resume latest").run["passed"] == 6
    assert len(batches.jobs) == 2


def test_a_create_that_answers_500_but_worked_is_not_repeated(evals, batches):
    batches.after_create = lambda job: refusal(500)
    assert evals(RUN).run["passed"] == 6
    assert len(batches.jobs) == 1


def test_a_create_that_never_arrived_is_sent_again(evals, batches, monkeypatch):
    monkeypatch.setattr("evalsweep.orchestrator.backends.batch.jobs.SETTLING", 0.1)
    losses = [refusal(500)]
    batches.after_create = lambda job: losses and batches.jobs.pop(job.id) and losses.pop()
    assert evals(RUN).run["passed"] == 6
    assert batches.billed == PROMPTS


def test_a_resume_from_any_line_of_the_journal_pays_nothing_twice(evals, batches):
    sweep = evals(f"{RUN} --no-cache").data["sweep"]
    journal = evals.root / ".evals/sweeps" / sweep / "journal.ndjson"
    lines = journal.read_bytes().splitlines(keepends=True)
    sent = next(number for number, line in enumerate(lines) if b'"type":"batch"' in line)
    for kept in range(sent + 1, len(lines)):
        journal.write_bytes(b"".join(lines[:kept]) + lines[kept][:20])
        data = evals("run --resume latest").data
        assert (data["runs"][0]["passed"], data["cost_usd"], len(batches.jobs)) == (6, pytest.approx(0.06), 1)


@pytest.mark.parametrize("running", [True, False])
def test_a_cancel_is_passed_on_and_a_resume_keeps_what_was_done(evals, batches, running):
    batches.held = True
    process = evals.start(RUN, *["--no-wait"] * (not running))
    until(lambda: batches.jobs)
    if not running:
        evals.finish(process, status=2)
    assert evals("sweep cancel --id latest").data["cancelled"] is True
    if running:
        assert evals.finish(process, status=130).envelope["code"] == "cancelled"
    assert batches.jobs["job0"].status == "cancelled"
    batches.held = False
    assert evals("run --resume latest").run["passed"] == 6
    assert batches.billed == PROMPTS


def test_the_cap_holds_across_jobs(evals, batches):
    evals.use_case(20)
    stopped = evals.fails(f"{RUN} --max-cost 0.15", code="max_cost_reached", status=2)["data"]
    assert 0.05 < stopped["cost_usd"] <= 0.15
    assert stopped["runs"][0]["passed"] == len(batches.billed) == round(stopped["cost_usd"] / 0.01)
    evals.fails("run --resume latest --cluster local", code="usage")
    assert evals("run --resume latest --max-cost 5").run["passed"] == len(batches.billed) == 20


def test_a_cap_is_shared_by_the_jobs_of_a_grid(evals, batches):
    evals.use_case(20)
    runs = evals(f"{RUN} --param temperature=0,0.5,1 --max-cost 0.2", status=2).data["runs"]
    assert 3 <= max(run["passed"] for run in runs) <= min(run["passed"] for run in runs) + 1


def test_a_refused_key_or_a_service_with_no_batches_is_named(evals, server, batches):
    server.respond = lambda request: refusal(401)
    evals.fails(RUN, code="auth_failed")
    server.respond = lambda request: refusal(404, message="no such route")
    evals.fails(RUN, code="batch_unsupported")
    evals.fails(f"{RUN} --model echo", code="batch_unsupported")
    assert len(server.seen) == 2


@pytest.mark.xdist_group("sdks")
def test_the_official_openai_sdk_accepts_the_fake_and_sends_what_we_do(evals, server):
    from openai import OpenAI

    batches = configure(evals, server, "openai")
    evals(RUN)
    ours = [(request.method, request.path) for request in server.seen]
    content = "".join(json.dumps(line) + "\n" for line in batches.files["file-0"]).encode()
    with OpenAI(api_key="k", base_url=f"{server.url}/v1", _strict_response_validation=True) as client:
        file = client.files.create(file=("in.jsonl", content), purpose="batch")
        job = client.batches.create(**batches.jobs["job0"].openai | {"input_file_id": file.id})
        job = client.batches.retrieve(job.id)
        assert len(client.files.content(job.output_file_id).text.splitlines()) == 6
        assert client.files.content(job.error_file_id).text == ""
        theirs = [(request.method, request.path.replace("job1", "job0")) for request in server.seen[len(ours) :]]
        assert [listed.id for listed in client.batches.list()] == ["job1", "job0"]
        assert client.batches.cancel(job.id).status == "cancelled"
    assert ours == theirs


@pytest.mark.xdist_group("sdks")
def test_the_official_anthropic_sdk_accepts_the_fake_and_sends_what_we_do(evals, server):
    from anthropic import Anthropic

    configure(evals, server, "anthropic")
    evals(RUN)
    ours = list(server.seen)
    with Anthropic(api_key="k", base_url=server.url, _strict_response_validation=True) as client:
        api = client.messages.batches
        job = api.create(requests=ours[0].body["requests"])
        assert sorted(line.result.message.content[0].text for line in api.results(job.id)) == PROMPTS
        theirs = server.seen[len(ours) :]
        assert [listed.id for listed in api.list()] == ["job1", "job0"]
        assert api.cancel(job.id).processing_status == "ended"
    assert [(r.method, r.path) for r in ours] == [(r.method, r.path.replace("job1", "job0")) for r in theirs]
    assert ours[0].body == theirs[0].body


@pytest.mark.xdist_group("sdks")
def test_the_official_gemini_sdk_accepts_the_fake_and_sends_what_we_do(evals, server):
    from google import genai

    batches = configure(evals, server, "gemini")
    evals(RUN)
    ours, sent = list(server.seen), batches.jobs["job0"]
    asked = [
        {"contents": prompt, "config": {"max_output_tokens": 5}, "metadata": {"key": key}}
        for key, prompt in zip(sent.items, PROMPTS, strict=True)
    ]
    with genai.Client(api_key="k", http_options={"base_url": server.url, "api_version": "v1beta"}) as client:
        job = client.batches.create(model="m", src=asked, config={"display_name": sent.gemini})
        job = client.batches.get(name=job.name)
        assert sorted(line.response.text for line in job.dest.inlined_responses) == PROMPTS
        theirs = server.seen[len(ours) :]
        assert [listed.name for listed in client.batches.list()] == ["batches/job1", "batches/job0"]
        client.batches.cancel(name=job.name)
    assert {(r.method, r.path) for r in ours} == {(r.method, r.path.replace("job1", "job0")) for r in theirs}
    assert (ours[0].body, batches.jobs["job1"].status) == (theirs[0].body, "cancelled")


@pytest.mark.parametrize("written", ["/v1", "/v1/messages"])
def test_anthropics_address_may_be_written_with_its_path(evals, server, written):
    Batches(server)
    evals.models(m={"provider": "anthropic", "base_url": server.url + written})
    evals.use_case(1)
    assert (evals(RUN).run["passed"], server.seen[0].path) == (1, "/v1/messages/batches")
