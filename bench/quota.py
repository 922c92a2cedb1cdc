"""How much of a quota a sweep uses, with no flag to tune it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import harness
from bench.rows import Row
from tests.support import fake_service

METERED = "rpm=6000,latency=0.3,tail=0.5"
MAX_TOKENS = 98


def quota_row(name: str, stats: dict[str, Any], ideal: float, seconds: float, least: float, most: float) -> Row:
    """`ideal` is the seconds that the work takes at the quota's own rate."""
    used = ideal / (stats["last_reply_at"] - stats["first_request_at"])
    throttled = stats["throttled"] / stats["requests"]
    measured = f"{used:.0%} of the quota, {throttled:.1%} 429s, {seconds:.1f} s in all"
    return Row(name, measured, f"≥ {least:.0%}, ≤ {most:.0%}", used >= least and throttled <= most)


def _alone(behaviour: str, cases: int, **settings: Any) -> tuple[dict[str, Any], float]:
    with (
        fake_service.running(f"m:{behaviour}") as service,
        harness.workspace(cases, m=service.model("m", **settings)) as root,
    ):
        seconds = harness.sweep(root, cases).seconds
        return service.stats("m"), seconds


def by_requests(name: str, behaviour: str, cases: int, least: float, most: float, free: int = 0) -> Row:
    """`free` requests need no waiting, as the service lets them be spent at once."""
    stats, seconds = _alone(behaviour, cases)
    return quota_row(f"{name}, {cases:,} cases", stats, (cases - free) / 100, seconds, least, most)


def by_tokens(cases: int = 750) -> Row:
    stats, seconds = _alone("tpm=240000,latency=0.3,tail=0.5", cases, params={"max_tokens": MAX_TOKENS})
    tokens = sum(len(harness.question(number)) // 4 + 1 + MAX_TOKENS for number in range(cases))
    return quota_row(
        f"`tpm=240000`, `max_tokens` {MAX_TOKENS}, {cases} cases", stats, tokens / 4000, seconds, 0.90, 0.02
    )


def four_processes(cases: int = 500) -> Row:
    names = ["a", "b", "c", "d"]
    with fake_service.running(f"m:{METERED}") as service, harness.workspace(1, m=service.model("m")) as root:
        for name in names:
            harness.add_use_case(root, name, cases, mark=name)
        with ThreadPoolExecutor(len(names)) as pool:
            seconds = max(pool.map(lambda name: harness.sweep(root, cases, use_case=name).seconds, names))
        name = f"four processes on one quota and one new store, {cases} cases each"
        return quota_row(name, service.stats("m"), len(names) * cases / 100, seconds, 0.85, 0.08)


def lanes(cases: int = 200) -> Row:
    with (
        fake_service.running("free:latency=0.3", "slow:rpm=600,latency=0.3") as service,
        harness.workspace(cases, free=service.model("free"), slow=service.model("slow")) as root,
    ):
        done = harness.sweep(root, cases, "--all-models")
        seconds = service.stats("free")["last_reply_at"] - done.started_at
    measured = f"the first is done {seconds:.1f} s after the command starts, the second after {done.seconds:.1f} s"
    return Row(f"an unlimited 0.3 s model beside one at `rpm=600`, {cases} cases", measured, "≤ 3 s", seconds <= 3)


def local_server(cases: int = 600, workers: int = 4, latency: float = 0.1) -> Row:
    stats, _ = _alone(f"workers={workers},latency={latency}", cases)
    busy = cases * latency / workers / (stats["last_reply_at"] - stats["first_request_at"])
    measured = f"{busy:.0%} busy, at most {stats['peak_in_flight']} calls in flight"
    return Row(f"a server with {workers} workers and a queue, {cases} cases", measured)


def rows() -> Iterator[Row]:
    yield by_requests(f"`{METERED}`", METERED, 1500, 0.92, 0.01)
    yield by_requests("with `headers=0`", f"{METERED},headers=0", 1500, 0.85, 0.05)
    yield by_requests("with `burst=60`", f"{METERED},burst=60", 9000, 0.92, 0.01, free=6000)
    yield by_requests("with `burst=60,headers=0`", f"{METERED},burst=60,headers=0", 9000, 0.85, 0.05, free=6000)
    yield by_tokens()
    yield four_processes()
    yield lanes()
    yield local_server()
