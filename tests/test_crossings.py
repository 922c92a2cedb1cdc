"""Combines features, and holds a sweep that was killed and resumed to one that was not, and both to the right figures.

Each combination is also exported and merged, and read through the API, every report and the viewer.
`CROSSINGS=pairs` tries each pair of features alone, and `CROSSINGS=100-300` draws a combination for each seed."""

import os
import random
from itertools import combinations

import pytest

from tests.support.cluster import cluster
from tests.support.crossing import FEATURES, REFUSED, Crossing

ASKED = os.environ.get("CROSSINGS", "")
FIVE = ("steps", "grid", "split", "metrics", "labels")
WAYS = ("cache", "cap", "race", "batch", "shards", "cluster", "api")
# Between them, they have each pair that works, apart from the cluster's. Each has its cases, and how runs must end.
USUAL = {
    "stop early": ((*FIVE, "stop early", "cache", "cap", "api"), 32, "stopped"),
    "race": ((*FIVE, "race", "gate"), 44, "dropped"),
    "shards": ((*FIVE, "shards", "metric gate"), 8, "failed"),
    "batch": ((*FIVE[1:], "batch"), 8, "failed"),
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster(["one"], {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}) as running:
        yield running.address


@pytest.mark.parametrize(("features", "cases", "status"), USUAL.values(), ids=USUAL)
def test_features_work_together(evals, server, features, cases, status):
    assert status in Crossing(evals, server, features, cases=cases).check()


@pytest.mark.parametrize("pair", REFUSED, ids=lambda pair: " + ".join(sorted(pair)))
def test_a_pair_that_cannot_work_is_refused_before_any_call(evals, server, pair):
    assert Crossing(evals, server, pair, cases=3, cluster="local").check() == {"refused"}


def _asked():
    if ASKED == "pairs":
        pairs = (pair for pair in combinations((*FIVE, "stop early", *WAYS), 2) if set(pair) not in REFUSED)
        return list(enumerate(pairs))
    first, _, last = ASKED.partition("-")
    return [(seed, _drawn(random.Random(seed))) for seed in range(int(first), int(last or first) + 1)]


def _drawn(dice):
    features = {name for name in FEATURES if dice.random() < (0.4 if name in (*FIVE, "gate") else 0.25)}
    for pair in REFUSED:
        features -= {dice.choice(sorted(pair))} if pair <= features else set()
    return sorted(features)


if ASKED:

    @pytest.mark.filterwarnings("ignore:unclosed <s:ResourceWarning")  # Dask's attempts to connect
    @pytest.mark.parametrize(
        ("seed", "features"), _asked(), ids=lambda one: str(one) if isinstance(one, int) else "+".join(one)
    )
    def test_the_combinations_that_were_asked_for(evals, server, request, seed, features):
        scheduler = request.getfixturevalue("address") if "cluster" in features else None
        assert Crossing(evals, server, features, seed, cluster=scheduler).check() != {"refused"}
