"""The limiter's rule, on a simulated clock."""

from statistics import fmean

import pytest

from evalsweep.orchestrator.calls.pacing.health import History
from evalsweep.orchestrator.calls.pacing.limiter import Limiter, Load
from evalsweep.providers.records import Quota, Reply
from tests.support.pacing.services import FAMILIES, service
from tests.support.pacing.simulation import TROUBLES, World

METERED = {"rpm": 6000, "tail": 0.5}
WINDOW = {"rpm": 600, "burst": 60}
SCENARIOS = {  # the world, the least share of its quota to use, and the most 429s
    "headers": ({"calls": 1500, **METERED}, 0.92, 0.01),
    "headers, a minute's burst": ({"calls": 8000, "burst": 60, **METERED}, 0.92, 0.01),
    "no headers": ({"calls": 1500, "headers": False, **METERED}, 0.85, 0.05),
    "no headers, a minute's burst": ({"calls": 8000, "burst": 60, "headers": False, **METERED}, 0.85, 0.05),
    "only Retry-After": ({"calls": 1500, "headers": False, "hints": True, **METERED}, 0.85, 0.05),
    "a sliding window, slow replies": (
        {"calls": 2000, "rpm": 100, "burst": 60, "kind": "sliding", "latency": 70},
        0.85,
        0.1,  # no header arrives before the first window is overdrawn
    ),
    "tokens": ({"calls": 600, "tpm": 240000, "max_tokens": 98, "tail": 0.5}, 0.9, 0.02),
    "tokens, replies out of order": ({"calls": 600, "tpm": 240000, "max_tokens": 98, "latency": 0.001}, 0.9, 0.02),
    "four processes": ({"calls": 1600, "clients": 4, **METERED}, 0.85, 0.08),
    "four processes, a low limit": ({"calls": 600, "clients": 4, "rpm": 1200, "tail": 0.5}, 0.85, 0.08),
    "slow replies": ({"calls": 2000, "rpm": 500, "latency": 5, "tail": 0.5}, 0.9, 0.01),
    "a limit on concurrency": ({"calls": 600, "slots": 8, "tail": 0.5}, 0.85, 0.05),
    "a limit on concurrency, told by 503s": ({"calls": 1500, "slots": 50, "full": "503", "latency": 1}, 0.85, 0.0),
    "a small bucket": ({"calls": 200, "rpm": 120}, 0.95, 0.04),
    "20 a minute, no headers": ({"calls": 60, "rpm": 20, "headers": False}, 0.8, 0.2),
    "a fixed window, no headers": ({"calls": 4000, **WINDOW, "kind": "fixed", "headers": False}, 0.85, 0.15),
    "a sliding window": ({"calls": 2400, **WINDOW, "kind": "sliding"}, 0.9, 0.1),
    "a window of a second": ({"calls": 2000, "rpm": 1175, "kind": "fixed", "distance": 0.04}, 0.93, 0.01),
    "a sliding window of a second": ({"calls": 3000, "rpm": 2900, "kind": "sliding", "latency": 0.08}, 0.93, 0.01),
    "quick and slow cases in blocks": ({"calls": 2000, "latency": 0.2, "blocks": (100, 40)}, 0.85, 0.0),
    "fifty models on one quota": ({"calls": 1500, "rpm": 3000, "clients": 50}, 0.88, 0.45),
    "two models on a low quota": ({"calls": 180, "rpm": 60, "clients": 2}, 0.9, 0.35),
    "a queue": ({"calls": 1000, "workers": 4, "tail": 0.5}, 0.95, 0.0),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_uses_the_quota_with_few_refusals(name):
    settings, least_used, most_refused = SCENARIOS[name]
    worlds = [World(seed=seed, **settings).run() for seed in range(3)]
    assert fmean(world.used for world in worlds) >= least_used
    assert fmean(world.refused for world in worlds) <= most_refused


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_no_generated_service_loses_a_case(family, monkeypatch):
    monkeypatch.setattr("tests.support.pacing.services.MOST_CALLS", 400)
    for world in (service(family, seed).run() for seed in range(2)):
        assert world.counts["served"] == world.calls


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("latency", [0.5, 5])
def test_the_old_pace_is_back_ten_seconds_after_an_outage(trouble, latency):
    world = World(int(16 * 80 / latency), latency, outage=(30, 300, trouble), ceilings=(16,)).run()
    assert sum(340 <= moment < 350 for moment in world.admitted_at) >= 0.9 * 10 * 16 / latency
    assert (world.counts["lost"], world.counts["requests"] - world.calls < 150) == (0, True)


def test_an_outage_that_outlasts_the_patience_stops_the_lane():
    world = World(1000, outage=(5, 1000, "refused"), ceilings=(8,), patience=60).run()
    assert (world.counts["stopped"], 65 <= world.now < 70) == (1, True)


def test_a_slow_model_that_has_yet_to_reply_outlives_an_error_and_a_short_outage():
    world = World(30, latency=40, bad={0}, outage=(1, 1.5, "refused")).run()
    assert (world.counts["served"], world.counts["stopped"]) == (29, 0)


def test_headers_open_a_slow_model_after_its_first_reply():
    assert World(500, latency=60, rpm=10000, burst=60).run().now < 125


def test_a_servers_queue_is_kept_short():
    assert World(1000, workers=1, tail=0.5).run().peak <= 32


@pytest.mark.parametrize("trouble", [{"tail": 1}, {"overloads": 0.1}])
def test_a_long_tail_or_a_few_overloads_do_not_hold_back_concurrency(trouble):
    assert World(3000, **trouble).run().peak > 500


def test_refusals_that_come_at_any_pace_do_not_slow_it_to_a_crawl():
    assert fmean(World(2000, stray=0.05, seed=seed).run().now for seed in range(3)) < 60


def test_configured_limits_are_ceilings_even_where_headers_allow_more():
    assert World(200, rpm=60000, ceilings=(5,)).run().peak == 5
    assert 19.9 < World(200, rpm=60000, ceilings=(1024, 600)).run().now < 21
    assert 19.9 < World(200, max_tokens=90, ceilings=(1024, None, 60000)).run().now < 21


@pytest.mark.parametrize(("unit", "reserves"), [("tokens", True), ("input-tokens", False)])
def test_max_tokens_is_reserved_only_where_the_service_reserves_it(unit, reserves):
    limiter, load = Limiter(100), Load(10, 4000)
    limiter.succeeded(0.01, limiter.start(0.0, load, History()), Reply("", quotas=[Quota(unit, 100, 2000)]), 0.01)
    assert (limiter.wait(0.01, load) > 0) is reserves
