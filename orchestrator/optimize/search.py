"""The search on the dev cases: a session whose trials are those that gepa asks for. It never sees a test case."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from statistics import fmean
from typing import cast

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.client import Halted
from evalsweep.orchestrator.calls.requests import cache_key
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.execution.admission import first_request
from evalsweep.orchestrator.execution.pending import PendingTrials
from evalsweep.orchestrator.execution.scheduler import Scheduler
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.execution.trial import TrialRunner
from evalsweep.orchestrator.optimize import candidates, reflection
from evalsweep.orchestrator.optimize.allowance import PILOT, Allowance, Outlay, Sizes, calls_made
from evalsweep.orchestrator.optimize.record import SearchEnd, read_record
from evalsweep.orchestrator.optimize.rounds import Evaluate, Propose, Rounds
from evalsweep.orchestrator.optimize.setup import Setup
from evalsweep.orchestrator.records.results import Answer, Result
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.searches import REFLECTING
from evalsweep.orchestrator.store.tally import ERROR, PENDING, Tally
from evalsweep.orchestrator.sweeps import endings
from evalsweep.orchestrator.sweeps.endings import Interrupts
from evalsweep.orchestrator.sweeps.session import Session
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Json, Reply, Request

PATIENCE = 20  # proposals with no new best
MOST_IDLE = 200  # batches in a row on which a candidate was perfect, and so gave nothing to learn from
LEAST_LEARNING = 20  # cases; with fewer outside the validation, all are learnt from


class _Over(Exception):
    """The search has ended as it should. Its text says why."""


class Search:
    """Hold the folder's claim while it runs. The cases are in a random order, and the first of them validate."""

    def __init__(self, folder: SweepFolder, setup: Setup, emit: Emit, interrupts: Interrupts) -> None:
        self.session = session = Session(folder, setup.keys, setup.run_options, self._pass_on, interrupts)
        self.sweep, self.state, self.plan, self.events = folder, session.state, session.plan, session.events
        self.setup, self.record, self._emit = setup, read_record(folder), emit
        session.limits.max_cost = setup.max_cost  # today's, even if that is none
        self.cases = [case for _, case in folder.cases(0)]
        self.first = self.state.tallies[self.plan.runs[0].id]
        prompt = self.plan.use_cases[0].prompts[self.first.run.prompt]
        self.rules = candidates.Rules(prompt, setup.position, setup.options.max_chars, self.cases)
        request = first_request(self.state, self.first.run)
        worst = max(pricing.worst_cost(self.plan.models[name], request) or 0.0 for name in setup.tested_with(self.plan))
        self.allowance = Allowance(self.state, setup.options.max_calls, setup.max_cost, worst)
        self._tried: set[tuple[str, int]] = set()  # an error gets one more try in each process
        self._proposals = self._refused = self._best_at = 0
        self._refusal: str | None = None
        self._failure: EvalsError | None = None
        self._validated: dict[str, float] = {}  # by text, as far as the replay has come

    async def choose(self) -> SearchEnd:
        """Raises `EvalsError` if it was stopped first."""
        with closing(self.session):
            if self.record.choice:
                return self.record.choice
            self.session.begin()
            cause = await self.session.work(self._scheduler)
            try:
                self.session.save()
            except OSError as error:
                cause = endings.store_failure(error)
        self.events.fold(final=True)
        self._pass_on(self.events.take())
        if not self.record.choice:
            raise self._failure or cause or endings.interrupted(Exit.INTERRUPTED)
        return self.record.choice

    def _pass_on(self, items: list[Result | Json]) -> None:
        """Events alone. Progress is in calls, since most of a candidate's trials are never run."""
        done, sizes = calls_made(self.state), self.record.sizes
        counts = {"done": done, "total": max(done, sizes.search_calls if sizes else 0), "failed": 0, "errors": 0}
        progress = counts | {"models": {self.first.run.model: counts}}
        self._emit([one | progress if one["event"] == "progress" else one for one in items if isinstance(one, dict)])

    def _scheduler(self, runner: TrialRunner) -> Scheduler:
        self.engine, self.pending = runner.engine, PendingTrials(self.state, runner.engine)
        client = self.engine.clients[self.first.run.model]
        client.rejections.is_cleared = bool(self.record.sizes)  # it has answered before
        self.scheduler = Scheduler(self._trials, runner)
        return self.scheduler

    async def _trials(self, model: str) -> AsyncGenerator[Trial]:
        if model != self.first.run.model:
            return
        try:
            async with aclosing(self._rounds()) as trials:
                async for trial in trials:
                    yield trial
        except _Over as over:
            self.record.choice = self._choice(str(over))
            self.record.save(self.sweep)
        except Halted:
            pass
        except EvalsError as error:
            self._failure = error

    async def _rounds(self) -> AsyncGenerator[Trial]:
        if not self.record.sizes:
            pilot = list(range(min(PILOT, len(self.cases))))
            async for trial in self._run(self.first, pilot):
                yield trial
            self._settle_sizes(pilot)
        sizes, count = cast(Sizes, self.record.sizes), len(self.cases)
        validation = list(range(sizes.validation))
        learning = list(range(sizes.validation if count - sizes.validation >= LEAST_LEARNING else 0, count))
        with closing(Rounds(self.rules.text, learning, validation, sizes.batch, self.setup.options.seed)) as rounds:
            task, idle = await rounds.next(), 0
            while (idle := idle + 1) < MOST_IDLE:
                if isinstance(task, Propose):
                    task, idle = await rounds.next(await self._propose(task, sizes)), 0
                    continue
                tally = self._tally_of(task.text)
                if cases := sum(bool(self._to_do(tally, position)) for position in task.positions):
                    self._afford(cases, sizes, tally, Outlay(0, 0))
                async for trial in self._run(tally, task.positions):
                    yield trial
                task = await rounds.next(self._scores(task, tally, task.positions == validation))
        raise _Over("no case was left to learn from")

    def _settle_sizes(self, pilot: list[int]) -> None:
        if ERROR in self.first.status and set(self.first.status) <= {ERROR, PENDING}:
            raise cast(EvalsError, endings.shortfall(self.scheduler))
        proposal_usd = self._worst_usd(self._request(self.rules.text, pilot))
        self.record.sizes = self.allowance.sizes(self.first, len(self.setup.test_ids), proposal_usd)
        self.record.save(self.sweep)

    def _tally_of(self, text: str) -> Tally:
        for candidate, tally in self._candidates():
            if candidate == text:
                return tally
        name = f"candidate {len(self.plan.runs) - 1}"  # no file's version has a space
        self.plan.use_cases[0].prompts[name] = self.rules.prompt(text, name)
        self.plan.runs.append(run := RunPlan(name, 0, self.first.run.model, name))
        self.sweep.save(self.plan)
        return self.state.add_run(run, self.first.grouping)

    def _candidates(self) -> list[tuple[str, Tally]]:
        """Each with its text, the first prompt first."""
        prompts, at = self.plan.use_cases[0].prompts, self.rules.position
        tallies = (tally for run, tally in self.state.tallies.items() if run != REFLECTING)
        return [(prompts[tally.run.prompt].messages[at]["content"], tally) for tally in tallies]

    def _numbers(self, position: int) -> range:
        return range(position * self.plan.repeat, (position + 1) * self.plan.repeat)

    def _to_do(self, tally: Tally, position: int) -> bool:
        return (tally.run.id, position) not in self._tried and any(map(tally.to_do, self._numbers(position)))

    def _afford(self, cases: int, sizes: Sizes, tally: Tally, more: Outlay) -> None:
        contenders = [self.first, tally, *map(self._tally_of, self._validated)]
        if not self.allowance.fits(cases, sizes.test, contenders, more):
            raise _Over(
                "the rest of the cap is kept for the test"
                if self._proposals
                else "the cap had no room for a proposal and its test. Raise the cap"
            )

    async def _run(self, tally: Tally, positions: list[int]) -> AsyncGenerator[Trial]:
        """Yields the trials that are still to do, and ends once they have."""
        positions = [position for position in dict.fromkeys(positions) if self._to_do(tally, position)]
        self._tried.update((tally.run.id, position) for position in positions)
        async for trial in self.pending.of_run(tally.run, positions):
            yield trial
        model = tally.run.model
        while self.scheduler.runner.memory.active[model]:
            await self.engine.clients[model].lane.room.wait()
        for name, client in self.engine.clients.items():
            if client.stopped_by:
                raise from_call(client.stopped_by, name)
        if self.engine.is_halted:
            raise Halted

    def _scored(self, tally: Tally, position: int) -> list[journal.Scored]:
        offsets = [self.state.result_at[tally.run.id][number] for number in self._numbers(position)]
        return list(journal.results_at(self.sweep.journal, offsets))

    def _score(self, tally: Tally, position: int) -> float:
        return fmean(map(reflection.score_of, self._scored(tally, position)))

    def _scores(self, task: Evaluate, tally: Tally, validates: bool) -> list[float]:
        scores = [self._score(tally, position) for position in task.positions]
        if validates and task.text not in self._validated:
            if (mean := fmean(scores)) > max(self._validated.values(), default=-1):
                self._best_at = self._proposals
            self._validated[task.text] = mean
            who = f"Proposal {self._proposals}" if self._proposals else f"Prompt '{self.first.run.prompt}'"
            self.events.post("candidate", message=f"{who} scores {mean:.3f} on {len(scores)} dev cases.")
            if mean == 1:
                raise _Over("no dev case that validates was left to improve on")
        return scores

    async def _propose(self, task: Propose, sizes: Sizes) -> str | None:
        if self._proposals - self._best_at >= PATIENCE:
            raise _Over(f"{PATIENCE} proposals in a row brought no gain")
        reply = await self._reflect(self._request(task.text, task.positions), sizes, self._tally_of(task.text))
        self._proposals, self._refusal = self._proposals + 1, None
        if not reply:
            return None
        try:
            text = candidates.fenced(reply)
            if text == task.text.strip() or text in self._validated:
                return None
            await self.scheduler.runner.grader.resources.aside(lambda: self.rules.check(text))
        except candidates.Refused as refusal:
            self._refused, self._refusal = self._refused + 1, str(refusal)
            self.events.post("candidate", message=f"Proposal {self._proposals} is refused: {refusal}.")
            return None
        return text

    def _request(self, text: str, positions: list[int]) -> Request:
        tally, shown = self._tally_of(text), dict.fromkeys(positions)
        trials = [(self.cases[at], min(self._scored(tally, at), key=reflection.score_of)) for at in shown]
        return reflection.request(self.rules, text, trials, self._proposals + 1, self._refusal)

    def _worst_usd(self, request: Request) -> float:
        return pricing.worst_cost(self.plan.models[self.plan.run(REFLECTING).model], request) or 0.0

    async def _reflect(self, request: Request, sizes: Sizes, parent: Tally) -> Reply | None:
        """None if a model that has answered before rejects this request, as a content filter may for one case."""
        model = self.plan.run(REFLECTING).model
        key = cache_key(self.plan.models[model], request)
        if stored := self.state.stored_verdict(REFLECTING, 0, key):
            return stored.reply
        proposal = Outlay(1, self._worst_usd(request))
        self._afford(sizes.batch + sizes.validation, sizes, parent, proposal)  # or it could not be tried

        def keep(answer: Answer) -> None:
            self.session.record(journal.Judged(REFLECTING, 0, key, answer))

        def abandon(usd: float | None) -> None:
            self.session.record(journal.Abandoned(REFLECTING, usd, "judge"))

        try:
            return (await self.engine.ask(model, request, lambda reply: True, keep, abandon)).reply
        except CallError as error:
            if error.fault is not Fault.REJECTED or not self.state.tallies[REFLECTING].price.calls:
                raise from_call(error, model) from None
            self.events.warn(f"Model '{model}' gave no proposal {self._proposals + 1}. {error.message}")
            return None

    def _choice(self, why: str) -> SearchEnd:
        validation = range(cast(Sizes, self.record.sizes).validation)
        means = {
            text: fmean(self._score(tally, position) for position in validation)
            for text, tally in self._candidates()
            if PENDING not in tally.status[: len(validation) * self.plan.repeat]
        }
        first = self.rules.text
        best = max(means, key=lambda text: round(means[text], 9), default=first)  # of equals, the earliest
        if best == first:
            why += f". The last proposal was refused, since {self._refusal}" if self._refusal else ""
            return SearchEnd(None, None, self._proposals, self._refused, why)
        return SearchEnd(best, (means[first], means[best]), self._proposals, self._refused, why)
