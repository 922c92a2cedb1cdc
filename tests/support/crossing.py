"""One combination of features, run whole, and killed and resumed. Every figure is held to what the cases imply.

A case's columns say what the model answers under each prompt, so the right results are known without running it."""

import csv
import io
import json
import random
import shutil
import xml.etree.ElementTree as xml
from collections import Counter
from statistics import fmean

import pytest

import evalsweep
from tests.support.agents import calling, step_of
from tests.support.batches import Batches
from tests.support.driver import Driver
from tests.support.platforms import KILLED
from tests.support.viewer import Viewer

FEATURES = {  # each one's ways to be asked for, as options of a run
    "steps": [{}],
    "grid": [{"param": {"temperature": [0, 1]}}, {"var": {"tone": ["calm", "curt"]}}],
    "split": [{"split": "dev"}],
    "metrics": [{}],
    "labels": [{}],  # with a judge for them to check
    "stop early": [{"stop_early": True, "baseline": "main"}],
    "cache": [{}],  # has some of the replies
    "cap": [{}],
    "race": [{"race": True}, {"race": True, "within": 0.1}],
    "batch": [{"batch": True}],
    "shards": [{}],
    "cluster": [{}],
    "api": [{}],
    "gate": [{"baseline": "main"}, {"baseline": "main", "tolerance": 0.1}, {"baseline": "main", "fail_under": 0.7}],
    "metric gate": [{"at_least": {"tag.t0": 0.7}}],
    "user": [{}],  # a simulated one
    "repeats": [{"repeat": 2}],
    "no cache": [{"no_cache": True}],
    "groups": [{}],
    "two use cases": [{}],
    "signal": [{}],  # or else the journal is cut at any byte, which reaches moments that a signal seldom hits
}
REFUSED = [
    *({"stop early", other} for other in ("race", "batch", "shards", "metric gate")),
    *({"batch", other} for other in ("race", "cluster", "steps", "user")),
    {"race", "shards"},
]
METRICS = ["pass_rate", "macro_mean", "recall.cat", "cost_per_case", "steps_per_case"]
MODEL = {"provider": "openai", "price": {"input": 100, "output": 200}, "params": {"max_tokens": 5}}
CALL = 0.002  # dollars
SKILLS = {"v0": 0.6, "v1": 0.95, "v2": 0.1}  # of each prompt. The first is the baseline's.
OTHER = {"cat": "dog", "dog": "cat"}
TIMED = {"id", "cached", "cost_usd", "judge_cost_usd", "user_cost_usd"}  # what the moment of a kill may change


class Crossing:
    def __init__(self, evals, server, features, seed=0, cases=60, cluster=None):
        self.evals, self.server, self.features, self.dice = evals, server, set(features), random.Random(seed)
        self.options = {"all_use_cases": True, "model": ["m"], "prompt": ["v1", "v2"]}
        for name in filter(self.features.__contains__, FEATURES):
            self.options |= self.dice.choice(FEATURES[name])
        self.place = {"cluster": cluster} if "cluster" in self.features else {}  # which a resume must name again
        names = ("u", "w")[: 1 + ("two use cases" in self.features)]
        self.cases = {name: {f"c{n}": self._case(name, n) for n in range(cases)} for name in names}
        if "cap" in self.features:  # a part of what it would cost, and room for the worst case of one call
            dearer = len(self.features & {"steps", "user", "labels", "grid", "repeats"})
            worst = 0.15 if self.features & {"steps", "user", "labels"} else 0.02
            self.options["max_cost"] = round(self.dice.uniform(0.5, 1) * CALL * cases * (1 + dearer) + worst, 3)
        self.batches, self.victim = Batches(server), None
        server.respond = self._respond

    def check(self):
        """Returns the statuses that the runs ended with."""
        self._prepare()
        shards = [{"shard": "1/2"}, {"shard": "2/2"}] if "shards" in self.features else [{}]
        if any(pair <= self.features for pair in REFUSED):
            self.server.seen.clear()
            refusal = self.evals("run", *_flags(self.options | self.place | shards[0]), status=1).envelope
            assert (refusal["code"] in ("usage", "batch_unsupported"), self.server.seen) == (True, [])
            return {"refused"}
        broken, merged, exports = self._copy("broken"), self._copy("merged"), []
        for shard in shards:
            unbroken = self._run(self.evals, self.options | shard, by_api="api" in self.features)
            self._kill(broken, self.options | shard, unbroken["sweep"])
            self._assert_same(resumed := self._run(broken, {"resume": "latest"}), unbroken)
            exports.append(broken.root / f"export{len(exports)}.ndjson")
            broken("sweep export --id latest --workspace", broken.root, "--output", exports[-1])
        self._read(broken, resumed)
        joined = _ended(merged("sweep merge --workspace", merged.root, "--file", *exports, status=None))
        self._read(merged, joined)
        self._assert_same(joined, self._run(merged, self.options) if len(exports) > 1 else resumed)
        statuses = {run["status"] for run in joined["runs"]}
        if "stopped" in statuses:
            finished = self._run(broken, {"resume": "latest"})
            assert all("partial" not in run for run in finished["runs"] if run["status"] != "dropped")
            self._assert_right(broken, finished)
        return statuses

    # The workspace, and the models

    def _case(self, use_case, number):
        golden = self.dice.choice(list(OTHER))
        case = {"id": f"c{number}", "expected": golden, "tags": [f"t{number % 3}"], "input": f"{use_case} {number}"}
        case |= {"group": f"g{number // 2}"} if "groups" in self.features else {}
        return case | {name: golden if self.dice.random() < skill else OTHER[golden] for name, skill in SKILLS.items()}

    def _prepare(self):
        evals, features, options = self.evals, self.features, self.options
        evals.models(**{name: self.server.model(name) | MODEL for name in ("m", "judge", "user")})
        config = {"scorers": [{"type": "exact", "extract": "cat|dog"}], "splits": {"dev": 0.8, "test": 0.2}}
        config["scorers"] += [{"type": "judge", "model": "judge", "rubric": "Is polite"}] * ("labels" in features)
        config |= {"tools": [{"name": "look", "returns": "Seen."}]} if "steps" in features else {}
        config |= {"user": {"model": "user", "prompt": "Ask.", "max_turns": 2}} if "user" in features else {}
        config |= {"metrics": METRICS} if "metrics" in features else {}
        for name, cases in self.cases.items():
            evals.use_case(list(cases.values()), name, **config)
            for version in SKILLS:
                tone = " {{ tone }}" * ("var" in options and version != "v0")
                evals.write(
                    f"use-cases/{name}/prompts/{version}.txt", f"{version} {{{{ input }}}} {{{{ {version} }}}}{tone}"
                )
            if "baseline" in options:
                evals(f"run --use-case {name} --model m --prompt v0 --summary --repeat", options.get("repeat", 1))
                evals("baseline set --run latest --name main")
        if "cache" in features:
            same = {
                name: options[name] for name in options.keys() & {"all_use_cases", "model", "prompt", "param", "var"}
            }
            evals("run --tag t0 --summary", *_flags(same))

    def _respond(self, request):
        if self.victim and len(self.server.seen) >= self.victim[1]:
            self.victim[0].kill()
        if not request.path.endswith("/completions"):
            answer = self.batches.respond(request)
            for line in self.batches.files[answer["id"]] if request.path.endswith("/files") else ():
                line["body"]["messages"][-1]["content"] = _reply(line["body"])  # which a job echoes
            return answer
        if (body := request.body)["model"] == "judge":
            is_polite = b"RUDE" not in request.raw
            return json.dumps({"reason": "So it seems.", "pass": is_polite, "score": int(is_polite)})
        if body["model"] == "user":
            return "Are you sure?"
        return calling(("look", {})) if "tools" in body and not step_of(request) else _reply(body)

    def _truth(self, run, case_id):
        """The output of a trial, whether it is right, and whether it passes."""
        case, variant = self.cases[run["use_case"]][case_id], run.get("variant", {})
        prompt = f"{run['prompt']} {case['input']} {case[run['prompt']]} {variant.get('tone', '')}"
        output = _reply({"messages": [{"content": prompt}], **variant})
        is_right = case["expected"] in output
        return output, is_right, is_right and not ("labels" in self.features and "RUDE" in output)

    # Running, killing and resuming

    def _copy(self, name):
        return Driver(shutil.copytree(self.evals.root, self.evals.root.parent / name))

    def _run(self, place, options, by_api=False):
        """Past any cap. What it adds to the sweep's cost must be what the server was asked for."""
        where, options = ("--workspace", place.root), options | self.place
        spent, billed = 0, len(self.batches.billed)
        if "resume" in options:
            spent = place("sweep show --id latest", *where).data["cost_usd"] or 0
        self.server.seen.clear()
        if by_api:
            evalsweep.run(**{"prompts" if name == "prompt" else name: options[name] for name in options})
        done = place(
            "sweep wait --id latest" if by_api else "run --summary",
            *where,
            *_flags(options) * (not by_api),
            status=None,
        )
        if done.envelope.get("code") == "max_cost_reached":
            self._assert_capped(done.data, options)
            done = place("run --resume latest --summary --max-cost 100", *where, *_flags(self.place), status=None)
        summary = _ended(done)
        calls = sum(request.path.endswith("/completions") for request in self.server.seen)
        if not ("resume" in options and self.features & {"batch", "signal"}):  # whose calls were made before it
            assert summary["cost_usd"] - spent == pytest.approx(
                CALL * (calls + (len(self.batches.billed) - billed) / 2)
            )
        return summary

    def _assert_capped(self, summary, options):
        if "resume" in options:
            return
        assert (summary["cost_usd"] or 0) <= options["max_cost"] / (1 + ("shard" in options))
        if not self.features & {"race", "stop early", "cache", "two use cases"}:
            done = [run["passed"] + run["failed"] for run in summary["runs"]]
            assert max(done) - min(done) <= 2 * options.get("repeat", 1), done

    def _kill(self, place, options, sweep):
        """Leaves the sweep unfinished in `place`."""
        if "signal" in self.features and "cap" not in self.features and self.server.seen:
            moment = self.dice.randint(1, 1 + len(self.server.seen) // 4)
            self.server.seen.clear()
            self.victim = place.start("run --summary", *_flags(options | self.place)), moment
            place.finish(self.victim[0], status=KILLED)
            self.victim = None
        else:
            folder = f".evals/sweeps/{sweep}"
            journal = shutil.copytree(self.evals.root / folder, place.root / folder) / "journal.ndjson"
            text = journal.read_bytes()
            first, last = text.index(b"\n") + 1, text.rindex(b'{"type":"ended"')
            decisions = [text.find(b'{"type":"%s"' % kind) for kind in (b"dropped", b"won", b"stopped", b"gate")]
            anywhere = [self.dice.randint(first, last) for _ in range(3)]
            journal.write_bytes(text[: self.dice.choice([*anywhere, *(at for at in decisions if at > 0)])])
        run = place("sweep show --id latest --workspace", place.root).data["runs"][0]
        if "labels" in self.features and run["passed"]:  # a draw that the resume will outgrow
            self._label(place, run, 2)

    def _assert_same(self, found, expected):
        """With no gate, a race's drops follow the order of the replies, but never take the prompt that is ahead."""
        assert len(found.get("races", [])) == len(expected.get("races", []))
        is_gated = bool(self.options.keys() & {"baseline", "at_least"})
        for run, other in zip(found["runs"], expected["runs"], strict=True):
            if run["id"] in [race["winner"] for race in found.get("races", [])]:
                assert run["prompt"] == "v1"
            if not {"dropped", "stopped"} & {run["status"], other["status"]}:
                assert _without(run, TIMED) == _without(other, TIMED)
            elif is_gated:
                for field in ("status", "gate", "stopped_after", "gate_detail"):
                    assert run.get(field) == other.get(field)
            elif "within" not in self.options and "grid" not in self.features:
                assert run["prompt"] == "v2"
            if not self.features & {"race", "stop early"}:
                assert run["cost_usd"] == pytest.approx(other["cost_usd"])

    # What every reader must find

    def _read(self, place, summary):
        trials = self._assert_right(place, summary)
        assert place("sweep show --id latest --workspace", place.root).data["runs"] == summary["runs"]
        first = summary["runs"][0]
        corrected = self._assert_labels(place, first, trials[first["id"]]) if "labels" in self.features else None
        self._assert_reports(place, summary["runs"], trials, corrected)
        self._assert_viewer(place, summary, trials, corrected)

    def _assert_right(self, place, summary):
        """Returns the case of each result, by run."""
        trials, steps = {}, 1 + len(self.features & {"steps", "user"})
        for run in summary["runs"]:
            loaded = evalsweep.load(run["id"], workspace=place.root)
            rows, cases = loaded.rows(), self.cases[run["use_case"]]
            ids = trials[run["id"]] = [row["case"] for row in rows]
            truths = [self._truth(run, case) for case in ids]
            found = [(row["output"], row["status"] == "pass", row["steps"]) for row in rows]
            assert found == [(output, passes, steps) for output, _, passes in truths]
            assert (loaded.status, loaded.score, loaded.gate) == (run["status"], run["score"], run.get("gate"))
            assert (run["passed"], run["failed"]) == tuple(
                sum(one[2] is way for one in truths) for way in (True, False)
            )
            if not run.get("partial"):
                assert Counter(ids) == dict.fromkeys(self._chosen(place, run), self.options.get("repeat", 1))
            by_case = dict(zip(ids, truths, strict=True))
            judged = "labels" in self.features
            scores = {
                case: (right + ("RUDE" not in said)) / 2 if judged else right
                for case, (said, right, _) in by_case.items()
            }
            assert run["score"] == pytest.approx(fmean(scores.values()), abs=1e-6)
            if "metrics" in self.features and (cats := [case for case in ids if cases[case]["expected"] == "cat"]):
                tags = {tag: [] for case in scores for tag in cases[case]["tags"]}
                for case, score in scores.items():
                    tags[cases[case]["tags"][0]].append(score)
                expected = [
                    fmean(passes for *_, passes in by_case.values()),
                    fmean(map(fmean, tags.values())),
                    fmean(by_case[case][1] for case in cats),
                    steps * CALL / (1 + ("batch" in self.features)),
                    steps,
                ]
                assert [run["metrics"][name]["value"] for name in METRICS] == pytest.approx(expected, abs=1e-6)
        return trials

    def _chosen(self, place, run):
        if "split" not in self.features:
            return self.cases[run["use_case"]]
        listed = place(f"test-case list --use-case {run['use_case']} --split dev --workspace", place.root)
        return [case["id"] for case in listed.data]

    def _label(self, place, run, count):
        rows = evalsweep.sample_labels(run["id"], count, workspace=place.root)
        marked = [row | {"label": self._truth(run, row["case"])[1]} for row in rows]
        evalsweep.add_labels(run["id"], marked, by="a-script", workspace=place.root)

    def _assert_labels(self, place, run, ids):
        """With every output labelled, the corrected score is the share that is right."""
        self._label(place, run, len(ids))
        check = place(f"compare labels --run {run['id']} --workspace", place.root).data
        agreeing = [right == passes for _, right, passes in (self._truth(run, case) for case in set(ids))]
        assert (check["labels"], check["agreement"]) == (len(agreeing), pytest.approx(fmean(agreeing), abs=1e-4))
        corrected = check["corrected"]["score"]
        assert corrected == pytest.approx(fmean(self._truth(run, case)[1] for case in ids), abs=1e-6)
        return corrected

    def _assert_reports(self, place, runs, trials, corrected):
        kinds = ("html", "markdown", "junit", "csv")
        reports = {kind: place(f"report --format {kind} --workspace", place.root).out for kind in kinds}
        rows = list(csv.DictReader(io.StringIO(reports["csv"])))
        suites = xml.fromstring(reports["junit"])
        assert suites.get("errors") == "0"
        for run, suite in zip(runs, suites, strict=True):
            own = [(row["case"], row["output"], row["partial"]) for row in rows if row["run"] == run["id"]]
            partial = str(run.get("partial", False)).lower()
            assert [(*row[:2], row[2].lower()) for row in own] == [
                (case, self._truth(run, case)[0], partial) for case in trials[run["id"]]
            ]
            assert int(suite.get("failures")) == run["failed"] + (run.get("gate") == "failed")
        for text in (reports["html"], reports["markdown"].replace("\\", ""), reports["junit"]):
            self._assert_shown(text, runs, corrected)

    def _assert_shown(self, text, runs, corrected):
        figures = [corrected, *(run["score"] for run in runs)]
        figures += [run["metrics"]["macro_mean"]["value"] for run in runs if "metrics" in self.features]
        words = [f"{figure:.3f}" for figure in figures if figure is not None]
        words += [f"{name}={value}" for run in runs for name, value in run.get("variant", {}).items()]
        words += [run["status"] for run in runs if run["status"] in ("dropped", "stopped")] + ["dev"] * (
            "split" in self.features
        )
        assert ([word for word in words if word not in text], "Unfinished" in text) == ([], False)

    def _assert_viewer(self, place, summary, trials, corrected):
        runs, sweep = summary["runs"], summary["sweep"]
        with Viewer(place.root) as viewer:
            status, page = viewer.request(viewer.target("/compare", sweep=sweep))
            assert (status, viewer.request(viewer.target("/"))[0]) == (200, 200)
            self._assert_shown(page, runs, corrected)
            for case in trials[runs[0]["id"]][:3]:
                columns = viewer.ask("case", sweep=sweep, use_case="u", case=case)["data"]["item"]["trials"]
                for run, column in zip((run for run in runs if run["use_case"] == "u"), columns, strict=False):
                    output, _, passes = self._truth(run, case)
                    shown = [(one["output"], one["status"] == "pass", "Seen." in str(one)) for one in column if one]
                    assert shown == [(output, passes, "steps" in self.features)] * trials[run["id"]].count(case)
            if corrected is not None:
                page = viewer.request(viewer.target("/agreement", sweep=sweep, use_case="u", run=runs[0]["id"]))[1]
                assert f"{corrected:.3f}" in page


def _reply(body):
    """The second variant of a grid changes some answers, so that no run can stand in for another."""
    _, use_case, number, answer, *tone = body["messages"][0]["content"].split()
    is_changed = (body.get("temperature") or tone == ["curt"]) and int(number) % 5 == 0
    return f"{use_case}{number}: {OTHER[answer] if is_changed else answer}" + " RUDE" * (int(number) % 7 == 0)


def _flags(options):
    words = []
    for name, value in options.items():
        if isinstance(value, dict):
            value = [f"{key}={','.join(map(str, one)) if isinstance(one, list) else one}" for key, one in value.items()]  # noqa: PLW2901
        words += [
            f"--{name.replace('_', '-')}",
            *([] if value is True else value if isinstance(value, list) else [value]),
        ]
    return words


def _ended(done):
    assert done.status == 3 * any(run.get("gate") == "failed" for run in done.data["runs"]), done.envelope
    return done.data


def _without(run, fields):
    return {name: value for name, value in run.items() if name not in fields}
