"""What `--race --within` and `--stop-early` save and how often they err, and whether a dry run's planning holds.

`race-command` and `gate-command` run `evals` itself, with its default flags, against a loopback server that answers at
once. The other parts play the rules on tables of scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path

import numpy as np

from bench import harness
from bench.statistics import matrices
from evalsweep.orchestrator.analysis.gating.power import REDRAWN
from evalsweep.orchestrator.records.summaries import Gate
from tests.support.server import Seen, Server
from tests.support.statistics import samples
from tests.support.statistics.stops import GatedPair, planned_drops_found, within_race

MARGIN = 0.02
CLOSE = [0.70, 0.69, 0.68, 0.67, 0.66, 0.64]
RACES, PLAYS = 30, 100  # for a table, and for a set of pairs
REAL_RACES, REAL_GATES = 8, 20


def _shares(name: str, outcomes: list[tuple[float, bool]], more: str = "") -> None:
    calls, wrong = np.array(outcomes).T
    said = f"calls {calls.mean():6.1%}, at most {calls.max():4.0%}; wrong {wrong.mean():5.1%} of {len(wrong):,}"
    print(f"  {name:42} {said}{more}", flush=True)


def _generated_races(random) -> Iterator[tuple[str, np.ndarray, int]]:
    for kind in samples.KINDS:
        yield f"six close, {kind.__name__}", kind(random, CLOSE, 2000)[0], 3 if kind is samples.three_repeats else 1
    yield "six close, 200 cases", samples.pass_fail(random, CLOSE, 200)[0], 1
    yield "eight, 0.50 to 0.85", samples.pass_fail(random, samples.LADDER, 2000)[0], 1
    yield "six tied", samples.pass_fail(random, [0.7] * 6, 2000)[0], 1


def within() -> None:
    print(f"--race --within {MARGIN}")
    random = np.random.RandomState(1000)
    for name, tables in matrices.public().items():
        rounds = max(5, RACES // len(tables))
        _shares(name, [within_race(table, MARGIN, random) for table in tables for _ in range(rounds)])
    for name, table, repeat in _generated_races(random):
        _shares(name, [within_race(table, MARGIN, random, repeat) for _ in range(RACES)])
    for others in (1, 4):  # the hardest kind for the promise
        table = np.array([random.permutation(500) < passes for passes in (350, *[339] * others)], float)
        _shares(f"{others} just beyond the margin", [within_race(table, MARGIN, random) for _ in range(200)])


def _generated_pairs(random) -> Iterator[tuple[str, list[GatedPair]]]:
    """From a drop of 0.1 to a gain of 0.05, so that many are near the line."""

    def pairs(kind, cases: int, gate: Gate | None = None) -> list[GatedPair]:
        drawn = (kind(random, [0.75, after], cases) for after in np.linspace(0.65, 0.8, 50))
        repeat = 3 if kind is samples.three_repeats else 1
        return [GatedPair(*table, groups, gate or Gate(), repeat) for table, groups in drawn]

    for kind in samples.KINDS:
        yield f"{kind.__name__}, 1,000 cases", pairs(kind, 1000)
    yield "pass_fail, 100 cases", pairs(samples.pass_fail, 100)
    for setting, value in (("tolerance", 0.05), ("require_noninferior", 0.05), ("fail_under", 0.76)):
        yield f"pass_fail, 1,000, {setting} {value}", pairs(samples.pass_fail, 1000, Gate(**{setting: value}))
    (before,), _ = samples.pass_fail(random, [0.75], 1000)
    for broken in (0, 10, 30):
        after = before * ~np.isin(np.arange(1000), np.flatnonzero(before)[:broken])
        yield f"1,000 cases, only {broken} broken", [GatedPair(before, after)]


def _public_pairs() -> dict[str, list[GatedPair]]:
    found = matrices.public().items()
    return {name: [GatedPair(*pair) for one in tables for pair in permutations(one, 2)] for name, tables in found}


def _play(name: str, pairs: list[GatedPair], rounds: int, random) -> np.ndarray:
    """Returns each pair's mean share of calls and of wrong verdicts."""
    plays = [(pair, pair.play(random)) for pair in pairs for _ in range(rounds)]
    outcomes = np.array([(one.calls, one.fails != pair.fails) for pair, one in plays]).reshape(-1, rounds, 2)
    waits = [one.rounds for _, one in plays]
    more = f", on {len(pairs)} pairs, in the time of {np.mean(waits):.0f} replies, at most {max(waits)}"
    _shares(name, outcomes.reshape(-1, 2).tolist(), more)
    return outcomes.mean(axis=1)


def stop_public() -> None:
    """The worst of many noisy rates overstates, so the suspects are measured afresh."""
    print("--stop-early on public results")
    random = np.random.RandomState(1000)
    for name, pairs in _public_pairs().items():
        means = _play(name, pairs, max(4, PLAYS // len(pairs)), random)
        suspects = np.argsort(-means @ [1, 3])[:2]  # near the line, so dear and often wrong
        worst = max(np.mean([pairs[at].stop_early(random)[1] for _ in range(PLAYS)]) for at in suspects)
        print(f"    the worst pair is wrong {worst:.0%} of {PLAYS} times", flush=True)


def stop_generated() -> None:
    print("--stop-early on generated results")
    random = np.random.RandomState(1000)
    for name, pairs in _generated_pairs(random):
        _play(name, pairs, PLAYS // len(pairs), random)


def planning() -> None:
    print(f"the detectable drop is found, of 200, at 100 / 300 / 2,000 cases, with {REDRAWN:.0%} redrawn as assumed")
    for kind in (samples.pass_fail, samples.grouped):
        for score in (0.5, 0.9):
            drawn = (kind(np.random.RandomState(1000), [score], cases) for cases in (100, 300, 2000))
            found = (planned_drops_found(table[0], groups, REDRAWN, 200) for table, groups in drawn)
            print(f"  {kind.__name__:14} at {score}", *(f"{share or np.nan:5.0%}" for share in found), flush=True)
    for name, pairs in _public_pairs().items():
        moved = ((min((p.after > p.before).sum(), (p.after < p.before).sum()), p.before) for p in pairs)
        shares = [count / (len(before) * before.var()) for count, before in moved if before.var()]
        print(f"  {name:24} redrawn share, median {np.median(shares):.0%}")


@contextmanager
def _served(table: np.ndarray) -> Iterator[tuple[Path, Server]]:
    """A workspace with a model for each row, which echoes the cases that the row passes."""
    with Server() as server:
        passes = table.tolist()
        models = {f"m{run}": server.model(f"m{run}") for run in range(len(table))}

        def respond(seen: Seen) -> str:
            run, case = int(seen.body["model"][1:]), int((prompt := seen.prompt).split()[1].rstrip(":"))
            return prompt if passes[run][case] else "no"

        server.respond = respond
        with harness.workspace(table.shape[1], **models) as root:
            yield root, server


def _real_race(table: np.ndarray) -> tuple[float, bool]:
    with _served(table) as (root, server):
        data = harness.evals(root, f"run --use-case u --all-models --race --within {MARGIN} --summary").data
        (row,) = (int(run["model"][1:]) for run in data["runs"] if run["id"] == data["winner"])
        return len(server.seen) / table.size, table.mean(axis=1).max() - table[row].mean() > MARGIN + 1e-9


def _real_gates(table: np.ndarray) -> Iterator[tuple[float, bool]]:
    """Each other row against the first. The command must stop just where the rule does on the table."""
    with _served(table) as (root, server):
        baseline = harness.evals(root, "run --use-case u --model m0 --summary").data["sweep"]
        for row in range(1, len(table)):
            server.seen.clear()
            line = f"run --use-case u --model m{row} --baseline {baseline} --stop-early --summary"
            done, pair = harness.measure([harness.EVALS, *line.split()], root), GatedPair(table[0], table[row])
            played = pair.play()
            if (done.status, done.data["runs"][0].get("stopped_after")) != (3 * played.fails, played.stopped_after):
                raise RuntimeError(f"The rule gives {played}, and the command {done.last_line}")
            yield len(server.seen) / table.shape[1], played.fails != pair.fails


def _shuffled(table: np.ndarray, random) -> np.ndarray:
    """The command's order of cases is seeded, so it is the file that changes from round to round."""
    return table[random.permutation(len(table))][:, random.permutation(table.shape[1])]


def _for_commands() -> list[tuple[str, list[np.ndarray]]]:
    close = samples.pass_fail(np.random.RandomState(1000), CLOSE, 2000)[0]
    return list(matrices.public().items())[:4] or [("six close", [close])]


def race_command() -> None:
    print(f"evals run --race --within {MARGIN}")
    random, (name, (table,)) = np.random.RandomState(1000), _for_commands()[0]
    _shares(name, [_real_race(_shuffled(table, random)) for _ in range(REAL_RACES)])


def gate_command() -> None:
    print("evals run --stop-early")
    random = np.random.RandomState(1000)
    for name, tables in _for_commands():
        outcomes: list[tuple[float, bool]] = []
        while len(outcomes) < min(REAL_GATES, sum(len(table) * (len(table) - 1) for table in tables)):
            outcomes += _real_gates(_shuffled(tables[random.randint(len(tables))], random)[:5])
        _shares(name, outcomes)


PARTS = {
    "within": within,
    "stop-public": stop_public,
    "stop-generated": stop_generated,
    "planning": planning,
    "race-command": race_command,
    "gate-command": gate_command,
}
