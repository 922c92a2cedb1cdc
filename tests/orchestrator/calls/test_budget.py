import time

import pytest

from tests.support.driver import until
from tests.support.platforms import KILLED
from tests.support.server import chat_reply

RUN = "run --use-case u --all-models"
PRICED = {"price": {"input": 10, "output": 1000}, "params": {"max_tokens": 10}}
CALL = (10 * 10 + 5 * 1000) / 1e6  # as the server reports it


def test_the_cap_holds_for_the_whole_sweep_is_nearly_used_and_can_be_raised(evals, server):
    evals.models(a=server.model("a", **PRICED), b=server.model("b", **PRICED))
    evals.use_case(100)
    stopped = evals.fails(f"{RUN} --max-cost 0.5", code="max_cost_reached", status=2)
    assert 0.45 <= len(server.seen) * CALL <= 0.5
    assert stopped["data"]["cost_usd"] == pytest.approx(len(server.seen) * CALL)
    assert sum(run["errors"] for run in stopped["data"]["runs"]) == 0
    calls = len(server.seen)
    evals.fails("run --resume latest", code="max_cost_reached", status=2)
    assert len(server.seen) == calls
    assert evals("run --resume latest --max-cost 2").data["cost_usd"] == pytest.approx(200 * CALL)


@pytest.mark.parametrize("scorer", [{"type": "exact"}, {"type": "judge", "model": "quick", "rubric": "Is fine"}])
def test_a_cap_stops_quick_and_slow_runs_of_a_grid_at_the_same_cases(evals, server, scorer):
    def respond(request):
        time.sleep(0.03 * (request.body["model"] == "slow"))
        return '{"reason": "fine", "pass": true, "score": 1}'

    server.respond = respond
    evals.models(quick=server.model("quick", **PRICED), slow=server.model("slow", **PRICED))
    evals.use_case(60, scorers=[scorer])
    data = evals(f"{RUN} --param temperature=0,1 --max-cost 0.4", status=2).data
    done = [run["passed"] + run["failed"] for run in data["runs"]]
    assert (max(done) - min(done) <= 1, 0.36 <= data["cost_usd"] <= 0.4) == (True, True), done


def test_a_cap_does_not_let_short_prompts_pass_long_ones(evals, server):
    evals.models(m=server.model(**PRICED))
    evals.use_case(60, prompt="{{ 'x' * size }}{{ input }}")
    runs = evals(f"{RUN} --var size=1,3000 --max-cost 0.3", status=2).data["runs"]
    assert evals("compare grid --partial").data["cases"] >= max(run["failed"] for run in runs) - 1 > 20


def test_a_judge_draws_on_the_same_cap(evals, server):
    server.respond = lambda request: '{"reason": "fine", "pass": true, "score": 1}'
    evals.models(m=server.model(**PRICED), judge=server.model("judge", **PRICED))
    evals.use_case(50, scorers=[{"type": "judge", "model": "judge", "rubric": "Is fine"}])
    data = evals.fails("run --use-case u --model m --max-cost 0.3", code="max_cost_reached", status=2)["data"]
    assert data["cost_usd"] == pytest.approx(len(server.seen) * CALL)
    assert 0 < data["judge_cost_usd"] < data["cost_usd"] <= 0.3


@pytest.mark.parametrize(("missing", "code"), [("price", "unknown_price"), ("params", "unbounded_cost")])
def test_it_does_not_start_without_a_bound(evals, server, missing, code):
    evals.models(m=server.model(**{key: value for key, value in PRICED.items() if key != missing}))
    evals.use_case(1)
    evals.fails(f"{RUN} --max-cost 1", code=code)
    assert not server.seen


@pytest.mark.parametrize("trouble", ["timeout", "no usage"])
def test_a_call_of_unknown_cost_counts_at_its_worst(evals, server, trouble):
    def respond(request):
        if trouble == "timeout":
            server.closing.wait()
        return chat_reply("x") | {"usage": None}

    server.respond = respond
    evals.models(m=server.model(**PRICED))
    evals.use_case(20)
    stopped = evals.fails(f"{RUN} --max-cost 0.05 --timeout 0.5", code="max_cost_reached", status=2)
    assert (len(server.seen), stopped["data"]["cost_usd"]) == (4, None)


def test_calls_lost_to_a_kill_count_at_their_worst(evals, server):
    server.respond = lambda request: server.closing.wait() and "late"
    evals.models(m=server.model(**PRICED))
    evals.use_case(20)
    process = evals.start(f"{RUN} --max-cost 0.05")
    until(lambda: len(server.seen) == 4)
    process.kill()
    evals.finish(process, status=KILLED)
    evals.fails("run --resume latest", code="max_cost_reached", status=2)
    assert len(server.seen) == 4


def test_a_dry_run_estimates_from_recent_replies(evals, server):
    evals.models(m=server.model(rpm=6000, **PRICED))
    evals.use_case(1)
    evals(RUN)
    evals.use_case(1001)
    data = evals(f"{RUN} --dry-run --rpm 60").data
    assert (data["calls"], data["cache_hits"], data["output_tokens"], data["seconds"]) == (1000, 1, 5000, 1000)
    assert data["cost_usd"] == pytest.approx(1000 * CALL, rel=0.05)
    assert data["worst_cost_usd"] > 10


def test_the_advice_leads_a_grid_under_a_cap_to_its_ranking(evals, server):
    evals.use_case(12)
    bare = evals.fails("run --use-case u --model gpt-4o-mini --max-cost 1 --dry-run", code="unbounded_cost")
    evals(bare["suggestion"].partition("`evals ")[2].removesuffix("`."))
    assert evals("run --use-case u --model gpt-4o-mini --max-cost 1 --dry-run").data["worst_cost_usd"] > 0

    evals.models(m=server.model(price={"input": 1000, "output": 2000}))
    grid = "run --use-case u --model m --param temperature=0,1 --max-cost 0.2"
    assert "model 'm'." in evals.fails(grid, code="unbounded_cost")["error"]
    grid = grid.replace("temperature=0,1", "max_tokens=5")
    assert "cap of $0.1," in evals(grid.replace("0.2", "0.1"), "--dry-run").data["warnings"][0]
    sweep = evals(grid, status=2).data["sweep"]
    assert f"`evals run --resume {sweep}`" in evals.fails("compare grid", code="no_whole_run")["suggestion"]
