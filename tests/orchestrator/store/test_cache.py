import sqlite3
from contextlib import closing

import pytest

from tests.support.server import Response

RUN = "run --use-case u"
PRICE = {"input": 1000, "output": 2000}


def test_a_second_run_is_free(evals, server):
    evals.models(m=server.model(price=PRICE))
    evals.use_case(1)
    first = evals(f"{RUN} --repeat 5")
    assert (len(server.seen), first.data["cost_usd"]) == (5, pytest.approx(0.1))
    assert evals(f"{RUN} --repeat 5 --dry-run").data["cache_hits"] == 5
    second = evals(f"{RUN} --repeat 5")
    assert (len(server.seen), second.data["cost_usd"], second.run["cached"]) == (5, 0, 5)
    evals(f"{RUN} --repeat 5 --no-cache")
    assert len(server.seen) == 10


def test_repeats_keep_their_own_samples(evals, served):
    served.respond = lambda request: f"sample {id(request)}"
    evals.use_case(1)
    first, second = ({r["repeat"]: r["output"] for r in evals(f"{RUN} --repeat 3").results} for _ in range(2))
    assert first == second
    assert len(set(first.values())) == 3


@pytest.mark.parametrize("change", ["model", "url", "param", "variable", "pace"])
def test_any_change_to_the_request_is_a_miss(evals, served, change):
    evals.use_case(1)
    evals(RUN)
    settings = {
        "model": {"model": "other"},
        "url": {"base_url": f"{served.url}/other/v1"},
        "param": {"params": {"temperature": 0}},
        "pace": {"rpm": 6000, "price": PRICE},
    }
    evals.models(m=served.model() | settings.get(change, {}))
    evals.use_case([{"id": "c0", "input": "q0 " if change == "variable" else "q0"}])
    assert evals(RUN).run["cached"] == (change == "pace")


def test_an_error_inside_a_200_is_not_cached(evals, served):
    evals.use_case(1)
    served.respond = lambda request: Response(200, {"error": {"code": 502, "message": "upstream"}})
    evals(f"{RUN} --retries 0", status=2)
    assert evals("cache show").data["entries"] == 0


def test_entries_expire_and_can_be_cleared(evals, server):
    evals.models(a=server.model("a"), b=server.model("b"))
    evals.use_case(2)
    evals(f"{RUN} --all-models")
    with closing(sqlite3.connect(evals.root / ".evals/cache.db")) as database, database:
        database.execute("UPDATE replies SET stored_at = stored_at - 31 * 86400 WHERE model = 'a'")
    shown = evals("cache show").data
    assert (shown["entries"], shown["expired"], shown["models"]) == (4, 2, {"a": 2, "b": 2})
    assert [run["cached"] for run in evals(f"{RUN} --all-models").data["runs"]] == [0, 2]
    evals.fails("cache clear", code="confirmation_required")
    assert evals("cache clear --model a --yes").data["deleted"] == 2
    assert evals("cache clear --yes").data["deleted"] == 2


def test_a_damaged_cache_is_made_again(evals, served):
    evals.use_case(2)
    evals(RUN)
    evals.write(".evals/cache.db", b"not a database" * 100)
    assert [evals(RUN).run["cached"] for _ in range(2)] == [0, 2]


def test_a_newer_cache_is_left_untouched(evals, served):
    evals.use_case(2)
    evals(RUN)
    with closing(sqlite3.connect(evals.root / ".evals/cache.db")) as database:
        database.execute("PRAGMA user_version = 2")
    before = evals.files()[".evals/cache.db"]
    assert "format 2" in evals(RUN).warnings[0]
    assert evals.files()[".evals/cache.db"] == before
