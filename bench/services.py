"""The pace on services of every kind: many on a simulated clock, and one of each family over real sockets."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import repeat
from statistics import median

from bench import harness
from bench.rows import Row
from tests.support import fake_service
from tests.support.pacing.services import FAMILIES, service
from tests.support.pacing.simulation import World

SEEDS = range(1000, 1020)  # the rules were tuned on seeds under 100
SAMPLES = {  # a minute or so each
    "token bucket": World(2000, 2, rpm=1800, burst=10),
    "token bucket, no headers": World(20, rpm=20, headers=False),
    "fixed window": World(1500, rpm=1200, kind="fixed", burst=10),
    "fixed window, no headers": World(1800, rpm=600, kind="fixed", burst=60, headers=False),
    "sliding window": World(1400, rpm=1200, kind="sliding", burst=10),
    "sliding window, no headers": World(1400, rpm=1200, kind="sliding", burst=10, headers=False),
    "shared quota": World(3000, rpm=3000, clients=50),
    "shared quota, no headers": World(1200, rpm=1200, clients=4, headers=False),
    "changing quota": World(1400, rpm=600, change=(20, 3)),
    "changing quota, no headers": World(1400, rpm=600, change=(20, 3), headers=False),
    "no limit, no headers": World(4000, 0.5, blocks=(100, 40), headers=False),
    "queue, no headers": World(600, 0.4, workers=4, headers=False),
    "limit on calls at once, no headers": World(1200, 1, slots=20, headers=False),
    "storm of 429s, no headers": World(1000, outage=(10, 30, "429"), ceilings=(8,), headers=False),
    "outage, no headers": World(1200, outage=(10, 15, "refused"), ceilings=(8,), headers=False),
}
AT_ONCE = 5


def _target(headers: bool) -> float:
    return 0.9 if headers else 0.8


def _simulate(family: tuple[str, bool], seed: int) -> tuple[float, float, int]:
    world = service(family, seed).run()
    return world.used, world.refused, world.calls - world.counts["served"]


def simulated() -> Iterator[Row]:
    with ProcessPoolExecutor() as pool:
        for name, headers in FAMILIES:
            used, refused, lost = zip(*pool.map(_simulate, repeat((name, headers)), SEEDS), strict=True)
            least = _target(headers)
            measured = (
                f"median {median(used):.0%}, worst {min(used):.0%}, {sum(share < least for share in used)} of "
                f"{len(used)} under the target; 429s: median {median(refused):.1%}, worst {max(refused):.1%}; "
                f"{sum(lost)} cases lost"
            )
            is_met = median(used) >= least and not sum(lost)
            yield Row(name + ", no headers" * (not headers), measured, f"median ≥ {least:.0%}, none lost", is_met)


def _behaviour(world: World) -> str:
    """The fake service's settings for the same service."""
    settings = {name: getattr(world, name) for name in ("latency", "rpm", "kind", "burst", "phase", "slots", "workers")}
    settings["headers"] = int(world.headers)
    settings.update(zip(("block", "slower"), world.blocks, strict=False))
    settings.update(zip(("change_at", "change"), world.change, strict=False))
    settings.update(zip(("outage_at", "outage_for", "outage"), world.outage, strict=False))
    return ",".join(f"{name}={value}" for name, value in settings.items())


def _confirm(name: str, world: World) -> Row:
    models, cases = [f"m{number}" for number in range(world.clients)], world.calls // world.clients
    with (
        fake_service.running(f"m0:{_behaviour(world)}", *(f"{model}:account=m0" for model in models[1:])) as fake,
        harness.workspace(
            cases, **{model: fake.model(model, concurrency=world.ceilings[0]) for model in models}
        ) as root,
    ):
        harness.sweep(root, cases, "--all-models")
        stats = fake.stats("m0")
    used, least = world.least_seconds / (stats["last_reply_at"] - stats["first_request_at"]), _target(world.headers)
    measured = f"{used:.0%}, {stats['throttled'] / stats['requests']:.1%} 429s"
    return Row(name, measured, f"≥ {least:.0%}", used >= least)


def over_sockets() -> Iterator[Row]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield from pool.map(_confirm, SAMPLES, SAMPLES.values())
