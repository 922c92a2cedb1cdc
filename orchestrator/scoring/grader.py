"""Applies a case's scorers to a reply, and joins their scores into one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Failure, ResultStatus, Score
from evalsweep.orchestrator.scoring import patterns, registry
from evalsweep.orchestrator.scoring.base import Ask, Scorer, ScorerError, ScoringContext, Verdict, golden_items, quoted
from evalsweep.orchestrator.scoring.resources import Resources
from evalsweep.orchestrator.scoring.scorers import code, means
from evalsweep.orchestrator.scoring.scorers.structured import unfenced
from evalsweep.orchestrator.scoring.scorers.text import Exact
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Request
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode.callables import Callables
from evalsweep.providers.usercode.processes import CodeError

LONGEST_REASON, LONGEST_RAW = 2000, 20_000  # characters


class Grade(msgspec.Struct):
    """What all of a case's scorers made of one reply."""

    status: ResultStatus
    score: float | None
    scores: list[Score]
    error: Failure | None = None


@lru_cache(maxsize=256)
def _built(settings: bytes) -> Scorer:
    return registry.build(msgspec.json.decode(settings), types=registry.STORED_TYPES)


@lru_cache(maxsize=256)
def _labelled(settings: bytes) -> list[tuple[str, Scorer]]:
    scorers = [_built(msgspec.json.encode(one)) for one in msgspec.json.decode(settings)]
    labelled = zip(registry.labels(scorers), scorers, strict=True)
    return [(label, one) for label, one in labelled if one.default] or [("exact", Exact())]


def _in_force(case: Case, configured: list[Json]) -> list[Json]:
    return case.scorers or [one for one in configured if one.get("default", True)]


def counted_as(label: str, scorer: Scorer, case: Case, configured: list[Json]) -> str:
    """Its name in `by_scorer`. A number in a label, as in `contains-2`, means the same only for a use case's scorers,
    so a case's own go by their name or else their type, apart from a scorer of the use case's that goes by it."""
    if scorer.counts_as or not case.scorers:
        return scorer.counts_as or label
    namesake = dict(_labelled(msgspec.json.encode(configured))).get(scorer.type) if configured else None
    return scorer.name or (scorer.type if namesake in (None, scorer) else f"own-{scorer.type}")


def scorers_for(case: Case, configured: list[Json]) -> list[tuple[str, Scorer]]:
    """The scorers that apply to a case, each with its label."""
    chosen = _labelled(msgspec.json.encode(case.scorers or configured))
    found = [(label, one) for label, one in chosen if one.applies(case) and (not one.golden_path or one.variants(case))]
    for mean in _means(found):
        scorers = [one for _, one in found]
        if not any(means.parent_of(one, scorers) is mean for one in scorers):
            found = [(label, one) for label, one in found if one is not mean]
    return found


def _means(scorers: list[tuple[str, Scorer]]) -> list[means.Mean]:
    for _, scorer in scorers:
        if scorer.in_mean or isinstance(scorer, means.Mean):
            return means.inner_first([one for _, one in scorers])
    return []


def variables_read(settings: list[Json]) -> frozenset[str] | None:
    """The `templates.identifier` of each variable that these scorers read, or None if that may be any."""
    try:
        each = [scorer.variables() for _, scorer in _labelled(msgspec.json.encode(settings))]
    except EvalsError:  # an imported sweep may hold settings that can't be built here
        return None
    is_handed_all = None in each or any(one.get("transform") for one in settings)
    return None if is_handed_all else frozenset(name for names in each for name in names or ())


def labels_read(case: Case, configured: list[Json]) -> list[str]:
    """The @meta columns that a case's scores depend on."""
    names = (one.get("relevant") for one in _in_force(case, configured))
    read = {templates.identifier(name.removesuffix("@meta")) for name in names if isinstance(name, str)}
    return [name for name in case.meta if templates.identifier(name) in read]


def is_judged(case: Case, configured: list[Json]) -> bool:
    return any(settings.get("type") == "judge" for settings in _in_force(case, configured))


def _has_weights(case: Case, configured: list[Json]) -> bool:
    """Where no scorer has a weight, none is a mere check."""
    return any(settings.get("weight", 1) for settings in _in_force(case, configured) or [{}])


def is_measured(case: Case, configured: list[Json], applying: list[Scorer]) -> bool:
    """Whether the scorers that apply give the case a score even if it passes them all."""
    for scorer in applying:
        if scorer.weight:
            return True
    return bool(applying) and not _has_weights(case, configured)


async def _best(scorer: Scorer, context: ScoringContext) -> Verdict:
    """Against the golden, or against whichever of the accepted answers suits the output best."""
    if context.case.listed == "any" or scorer.of or scorer.golden_path:
        variants = scorer.variants(context.case)
        verdicts = [await scorer.filled(case).measure(replace(context, case=case)) for case in variants]
        return max(verdicts, key=lambda verdict: (verdict.score, verdict.doubt is not None))
    verdict = await scorer.filled(context.case).measure(context)
    if golden_items(context.case) and scorer.type in ("exact", "regex", "similarity") and scorer.compares_golden:
        verdict.doubt = verdict.doubt if unfenced(context.output).startswith("[") else "list_golden"
    return verdict


class Grader:
    """Scores replies. One serves a whole sweep."""

    def __init__(self, root: Path, keys: Keys, callables: Callables | None = None) -> None:
        self.keys, self.resources = keys, Resources(root, keys, callables)

    async def grade(
        self,
        configured: list[Json],
        case: Case,
        answer: Answer,
        request: Request | None,
        ask: Ask,
        writers: Sequence[str] = (),
        model: str | None = None,
    ) -> Grade:
        scorers = scorers_for(case, configured)
        if not scorers:
            return Grade("unscored", None, [])
        context = ScoringContext(answer.reply.text, case, answer, request, ask, self.resources, writers, model=model)
        scores, named = [], []
        taken = {label for label, _ in scorers}
        for label, scorer in scorers:
            is_mean = isinstance(scorer, means.Mean)  # which waits for the others' scores
            score, *further = [Score(label, None, None, "")] if is_mean else await self.score(label, scorer, context)
            if (name := counted_as(label, scorer, case, configured)) != label:
                score.counts_as = name
            scores.append(score)
            for one in further:
                one.name = f"{label}.{one.name}" if one.name in taken else one.name
                taken.add(one.name)
                named.append(one)
        return self._joined(case, configured, self._outside_means(scorers, scores), scores + named)

    def _outside_means(self, scorers: list[tuple[str, Scorer]], scores: list[Score]) -> list[means.Scored]:
        """Fills in each mean's score, and returns the scores that count for the case themselves."""
        left = [(scorer, score) for (_, scorer), score in zip(scorers, scores, strict=True)]
        for mean in _means(scorers):
            members = [one for one in left if one[0].in_mean == mean.name and one[0] is not mean]
            left = [one for one in left if one[0].in_mean != mean.name or one[0] is mean]
            own = next(score for scorer, score in left if scorer is mean)
            if broken := next((score for _, score in members if score.score is None), None):
                own.reason = f"{broken.name}: {broken.reason}"
            else:
                decided = self._decided(own.name, mean, mean.verdict(members))
                own.score, own.passed, own.reason = decided.score, decided.passed, decided.reason
        return left

    @staticmethod
    def _joined(case: Case, configured: list[Json], counted: list[means.Scored], scores: list[Score]) -> Grade:
        weights, shares, failed = [], [], []  # the last holds the weights of those that had to pass
        are_equal = not any(scorer.weight for scorer, _ in counted) and not _has_weights(case, configured)
        for scorer, score in counted:
            if score.score is None:
                return Grade("error", None, scores, Failure("scorer_error", f"{score.name}: {score.reason}"))
            weights.append(weight := 1.0 if are_equal else scorer.weight)
            shares.append(weight * score.score)
            if scorer.required and not score.passed:
                failed.append(weight)
        if 0 in failed:
            return Grade("fail", 0.0, scores)  # or no gate, which reads only scores, would see the failed check
        if not any(weights):
            return Grade("unscored", None, scores)
        return Grade("fail" if failed else "pass", min(1.0, sum(shares) / sum(weights)), scores)

    async def score(self, label: str, scorer: Scorer, context: ScoringContext) -> list[Score]:
        """The scorer's score, and then any named ones that it gave."""
        try:
            if (focused := scorer.focused(context)) is None:
                return [Score(label, 0.0, False, f"the trial has nothing at {scorer.of}", doubt="not_found")]
            context = await code.transformed(scorer, focused) if scorer.transform else focused
            if scorer.extract is not None:
                part = await patterns.extract(scorer.extract, context.output, self.resources)
                if part is None:
                    reason = f"nothing to extract with {quoted(scorer.extract)}"
                    return [Score(label, 0.0, False, reason, doubt="unparsed")]
                context = replace(context, output=part, selected=None)
            verdict = await _best(scorer, context)
        except TimeoutError:
            return [Score(label, None, None, f"the pattern ran for over {patterns.DEADLINE:g} s")]
        except (ScorerError, CallError, CodeError, EvalsError, ValueError, RecursionError) as error:
            return [self.broken(label, error)]
        scores = [self._decided(label, scorer, verdict)]
        for name, one in verdict.named.items():
            scores.append(self._decided(name, scorer, one, part_of=label))
        return scores

    def broken(self, label: str, error: Exception) -> Score:
        reason, raw = self.keys.scrub([str(error), getattr(error, "raw", None)])
        return Score(label, None, None, reason[:LONGEST_REASON], raw and raw[:LONGEST_RAW])

    def _decided(self, name: str, scorer: Scorer, verdict: Verdict, part_of: str | None = None) -> Score:
        score, passed = verdict.score, verdict.passes(scorer.threshold)
        reason = self.keys.scrub(verdict.reason)[:LONGEST_REASON]
        if scorer.negate:
            score, passed, reason = 1 - score, not passed, f"negated: {reason}"
        return Score(name, score, passed, reason, doubt=verdict.doubt, part_of=part_of)

    async def aclose(self) -> None:
        """Ends whatever the scorers started."""
        await self.resources.aclose()
