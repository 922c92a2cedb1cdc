"""Makes up services of many kinds for the simulated clock. A family and a seed give one."""

import math
import random

from tests.support.pacing.simulation import World

MOST_CALLS = 40_000


def _between(draw, low, high):
    """Evenly over the orders of magnitude."""
    return math.exp(draw.uniform(math.log(low), math.log(high)))


def _replies(draw, slowest=120):
    latency, shape = _between(draw, 0.01, slowest), draw.choice(["steady", "tail", "blocks"])
    if shape == "blocks":
        slower = _between(draw, 3, 40)
        return {"latency": max(0.01, latency / slower), "blocks": (draw.choice([20, 100, 500]), slower)}
    return {"latency": latency, "tail": draw.uniform(0.5, 1.0) if shape == "tail" else 0.05}


def _mean(replies):
    slower = replies.get("blocks", (0, 1))[1]
    return replies["latency"] * math.exp(replies.get("tail", 0) ** 2 / 2) * (1 + slower) / 2


def _sized(settings, at_once=1024, seconds=600):
    """Work for ten minutes or forty replies' time, whichever is longer, as far as MOST_CALLS goes."""
    per_second = min(settings.get("rpm", math.inf) / 60, at_once / _mean(settings))
    burst = settings.get("rpm", 0) / 60 * settings.get("burst", 0)
    calls = min(MOST_CALLS, per_second * max(seconds, 40 * _mean(settings)))
    return settings | {"calls": int(calls + min(burst, 2.5 * MOST_CALLS))}


def _quota(draw, kind, lowest=10, highest=100_000):
    rpm = round(_between(draw, lowest, highest))
    spans = [1, 10, 60] if kind == "bucket" or rpm >= 600 else [60]
    return _replies(draw) | {"kind": kind, "rpm": rpm, "burst": draw.choice(spans)}


def _any_quota(draw, lowest, highest):
    return _quota(draw, draw.choice(["bucket", "fixed", "sliding"]), lowest, highest)


def _unlimited(draw):
    return _sized(_replies(draw) | {"latency": _between(draw, 1, 20)})


def _limited(draw, setting):
    most = round(_between(draw, 1, 200))
    return _sized(_replies(draw, 30) | {setting: most, "full": draw.choice(["429", "503"])}, most)


def _troubled(draw, troubles):
    most = round(_between(draw, 4, 256))
    settings = {"latency": _between(draw, 0.3, 30), "tail": 0.5, "ceilings": (most,)}
    settings = _sized(_any_quota(draw, 60, 3000)) if draw.random() < 0.5 else _sized(settings, most)
    start = max(draw.uniform(5, 30), 3 * _mean(settings))
    return settings | {"outage": (start, _between(draw, 5, 300), draw.choice(troubles))}


def _shared(draw):
    quota = _any_quota(draw, 60, 10_000)
    return _sized(quota | {"clients": round(_between(draw, 2, min(50, quota["rpm"] / 10)))})


def _changing(draw):
    return _sized(_any_quota(draw, 60, 3000) | {"change": (draw.uniform(60, 240), draw.choice([0.2, 0.5, 2, 5]))})


_METERED = {
    "token bucket": lambda draw: _sized(_quota(draw, "bucket")),
    "fixed window": lambda draw: _sized(_quota(draw, "fixed")),
    "sliding window": lambda draw: _sized(_quota(draw, "sliding")),
    "shared quota": _shared,
    "changing quota": _changing,
}
FAMILIES = {
    **{(name, headers): make for name, make in _METERED.items() for headers in (True, False)},
    ("no limit", False): _unlimited,
    ("queue", False): lambda draw: _limited(draw, "workers"),
    ("limit on calls at once", False): lambda draw: _limited(draw, "slots"),
    ("storm of 429s", False): lambda draw: _troubled(draw, ["429"]),
    ("outage", False): lambda draw: _troubled(draw, ["500", "503", "refused"]),
}


def service(family, seed):
    """`family` is a key of FAMILIES: a name, and whether the service sends headers."""
    draw = random.Random(f"{family[0]} {seed}")
    settings = FAMILIES[family](draw)
    return World(**settings, headers=family[1], distance=_between(draw, 0.003, 0.05), seed=seed)
