"""Draws a combination of features, and holds a sweep that was killed and resumed to one that was not.

`CROSSINGS=100-300 pytest tests/test_crossings.py` tries those seeds in place of the usual few."""

import csv
import io
import os
import random
import shutil
import xml.etree.ElementTree as xml

import pytest

import evalsweep
from tests.support.agents import calling, step_of
from tests.support.batches import Batches
from tests.support.driver import Driver

FLAGS = {  # each feature's chance, and the flags that it may add
    "grid": (0.3, ["--param temperature=0,1", "--var tone=calm,curt"]),
    "split": (0.3, ["--split dev"]),
    "repeats": (0.3, ["--repeat 2"]),
    "baseline": (0.6, ["--baseline main", "--baseline main --tolerance 0.1", "--baseline main --fail-under 0.7"]),
    "early": (0.6, ["--stop-early", "--stop-early", "--race", "--race --within 0.1", "--race --within 0.1"]),
    "no cache": (0.3, ["--no-cache"]),
    "cap": (0.3, ["--max-cost 0.05", "--max-cost 0.3"]),
    "batch": (0.15, ["--batch"]),
    "shards": (0.15, [""]),
    "steps": (0.3, [""]),
    "metrics": (0.3, ["", "", "--at-least tag.t0=0.7"]),
    "groups": (0.3, [""]),
    "two use cases": (0.25, [""]),
    "warm cache": (0.3, [""]),
    "signal": (0.15, [""]),  # or else the journal is cut at any byte, which reaches moments that a signal seldom hits
}
SEEDS = [14, 39, 42, 45]  # between them they have most features, and every way to end
CASES = 60
MODEL = {"provider": "openai", "price": {"input": 100, "output": 200}, "params": {"max_tokens": 5}}
SKILLS = {"v0": 0.6, "v1": 0.95, "v2": 0.1}  # of each prompt. The first is the baseline's.
TIMED = {"id", "cached", "cost_usd"}  # what the moment of a kill may change in a run's summary


class Crossing:
    """The model echoes its prompt, so a case's columns say which prompts pass it."""

    def __init__(self, evals, server, seed):
        self.evals, self.server, self.dice = evals, server, random.Random(seed)
        self.features = {
            name: self.dice.choice(flags) for name, (chance, flags) in FLAGS.items() if self.dice.random() < chance
        }
        if self.features.get("early") == "--stop-early":
            self.features.setdefault("baseline", "--baseline main")
        self.line = "run --all-use-cases --model m --prompt v1 v2 --summary " + " ".join(self.features.values())
        self.batches, self.victim = Batches(server), None
        server.respond = self._respond

    def _respond(self, request):
        if self.victim and len(self.server.seen) >= self.victim[1]:
            self.victim[0].kill()
        if not request.path.endswith("/completions"):
            return self.batches.respond(request)
        if "tools" in request.body and not step_of(request):
            return calling(("look", {}))
        return request.body["messages"][0]["content"]

    def _prepare(self):
        evals, features = self.evals, self.features
        evals.models(m=self.server.model() | MODEL)
        config = {"scorers": [{"type": "contains"}], "splits": {"dev": 0.7, "test": 0.3}}
        config |= {"tools": [{"name": "look", "returns": "Seen."}]} if "steps" in features else {}
        config |= {"metrics": ["pass_rate", "macro_mean"]} if "metrics" in features else {}
        tone = " {{ tone }}" * ("tone" in self.line)
        for name in ("u", "w")[: 1 + ("two use cases" in features)]:
            evals.use_case([self._case(name, number) for number in range(CASES)], name, **config)
            for version in SKILLS:
                text = f"{version} {{{{ {version} }}}}{tone * (version != 'v0')}"
                evals.write(f"use-cases/{name}/prompts/{version}.txt", text)
            if "baseline" in features:
                evals(f"run --use-case {name} --model m --prompt v0 --summary {features.get('repeats', '')}")
                evals("baseline set --run latest --name main")
        if "warm cache" in features:
            evals(f"run --all-use-cases --model m --prompt v1 v2 --tag t0 --summary {features.get('grid', '')}")

    def _case(self, use_case, number):
        case = {"id": f"c{number}", "expected": "yes", "tags": [f"t{number % 3}"]}
        case |= {"group": f"g{number // 2}"} if "groups" in self.features else {}
        answers = {version: "yes" if self.dice.random() < skill else "no" for version, skill in SKILLS.items()}
        return case | {version: f"{use_case}{number} {answer}" for version, answer in answers.items()}

    def check(self):
        """Returns how the sweep ended."""
        self._prepare()
        broken, merged = self._copy("broken"), self._copy("merged")
        ends, exports = [], []
        for shard in (" --shard 1/2", " --shard 2/2") if "shards" in self.features else ("",):
            self.server.seen.clear()
            if (unbroken := self._run(self.evals, self.line + shard)).status == 1:
                assert (unbroken.envelope["code"] in ("usage", "batch_unsupported"), self.server.seen) == (True, [])
                return "refused"
            self._kill(broken, self.line + shard, unbroken.data["sweep"])
            ends.append(resumed := self._run(broken, "run --resume latest --summary"))
            self._assert_same(resumed, unbroken)
            self._open(broken, resumed.data)
            exports.append(broken.root / f"export{len(exports)}.ndjson")
            broken("sweep export --id latest --workspace", broken.root, "--output", exports[-1])
        joined = merged("sweep merge --workspace", merged.root, "--file", *exports, status=None)
        self._open(merged, joined.data)
        self._assert_same(joined, self._run(merged, self.line) if len(exports) > 1 else ends[0])
        statuses = [run["status"] for run in joined.data["runs"]]
        if "stopped" in statuses:
            finished = self._run(broken, "run --resume latest --summary").data
            assert all("partial" not in run for run in finished["runs"] if run["status"] != "dropped")
            self._open(broken, finished)
        return " ".join(sorted(set(statuses)))

    def _copy(self, name):
        return Driver(shutil.copytree(self.evals.root, self.evals.root.parent / name))

    def _run(self, place, line):
        done = place(line, "--workspace", place.root, status=None)
        if done.envelope.get("code") == "max_cost_reached":
            done = place("run --resume latest --summary --max-cost 100 --workspace", place.root, status=None)
        return done

    def _kill(self, place, line, sweep):
        """Leaves the sweep unfinished in `place`."""
        if "signal" in self.features and "cap" not in self.features and self.server.seen:
            moment = self.dice.randint(1, 1 + len(self.server.seen) // 4)
            self.server.seen.clear()
            self.victim = place.start(line), moment
            place.finish(self.victim[0], status=-9)
            self.victim = None
            return
        folder = f".evals/sweeps/{sweep}"
        journal = shutil.copytree(self.evals.root / folder, place.root / folder) / "journal.ndjson"
        text = journal.read_bytes()
        first, last = text.index(b"\n") + 1, text.rindex(b'{"type":"ended"')
        decisions = [text.find(b'{"type":"%s"' % kind) for kind in (b"dropped", b"won", b"stopped", b"gate")]
        anywhere = [self.dice.randint(first, last) for _ in range(3)]
        journal.write_bytes(text[: self.dice.choice([*anywhere, *(at for at in decisions if at > 0)])])

    def _assert_same(self, found, expected):
        """A race's drops follow the order of the replies, but never the prompt that is ahead."""
        for done in (found, expected):
            assert done.status == 3 * any(run.get("gate") == "failed" for run in done.data["runs"]), done.envelope
        assert len(found.data.get("races", [])) == len(expected.data.get("races", []))
        for run, other in zip(found.data["runs"], expected.data["runs"], strict=True):
            if run["id"] in [race["winner"] for race in found.data.get("races", [])]:
                assert run["prompt"] == "v1"
            if not {"dropped", "stopped"} & {run["status"], other["status"]}:
                assert _without(run, TIMED) == _without(other, TIMED)
            elif "--stop-early" in self.line:
                for field in ("gate", "stopped_after", "gate_detail"):
                    assert run.get(field) == other.get(field)
            elif "--within" not in self.line:
                assert run["prompt"] == "v2"
        if "early" not in self.features:
            assert found.data["cost_usd"] == pytest.approx(expected.data["cost_usd"])

    def _open(self, place, summary):
        """Every reader must find the results that the summary counts."""
        runs, where = summary["runs"], ("--workspace", place.root)
        results = sum(run["passed"] + run["failed"] for run in runs)
        assert place("sweep show --id latest", *where).data["runs"] == runs
        reports = {kind: place(f"report --format {kind}", *where).out for kind in ("html", "markdown", "junit", "csv")}
        assert all("Unfinished" not in reports[kind] and "v2" in reports[kind] for kind in ("html", "markdown"))
        assert xml.fromstring(reports["junit"]).get("errors") == "0"
        assert len(list(csv.DictReader(io.StringIO(reports["csv"])))) == results
        for run in runs:
            loaded = evalsweep.load(run["id"], workspace=place.root)
            assert (loaded.status, loaded.score, loaded.gate) == (run["status"], run["score"], run.get("gate"))
            assert sum(row["status"] == "pass" for row in loaded.rows()) == run["passed"]


def _seeds():
    first, _, last = os.environ.get("CROSSINGS", "").partition("-")
    return range(int(first), int(last or first) + 1) if first else SEEDS


@pytest.mark.parametrize("seed", _seeds())
def test_a_killed_sweep_resumes_to_the_result_of_an_unbroken_one_or_is_refused(evals, server, seed):
    crossing = Crossing(evals, server, seed)
    print(crossing.features)
    print(crossing.check())


def _without(run, fields):
    return {name: value for name, value in run.items() if name not in fields}
