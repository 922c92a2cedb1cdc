"""One trial: a case put to a model once. Each step is journaled as it ends, then all is scored and journaled too.

A step is a model's reply, a tool's result or a simulated user's turn. A resume goes through the same code, and takes
each step from the journal for as long as that has one.
"""

import os
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from evalsweep.orchestrator.calls.client import Call, Halted
from evalsweep.orchestrator.calls.requests import cache_key
from evalsweep.orchestrator.engine import Engine, Usable, readable
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.conversation import END, Conversation
from evalsweep.orchestrator.execution.memory import MemoryLimit
from evalsweep.orchestrator.execution.steps import Trial, joined, result_of
from evalsweep.orchestrator.execution.tools import Toolbox, TrialTools
from evalsweep.orchestrator.records.agents import MAX_STEPS, SimulatedUser
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.results import Answer, Failure, Result
from evalsweep.orchestrator.records.traces import StopReason
from evalsweep.orchestrator.scoring.grader import Grade, Grader
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.journal import Replied, Step, ToolRan, UserSaid
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.errors import SESSION_LOST, CallError
from evalsweep.providers.records import Reply, Request
from evalsweep.providers.usercode.processes import CodeError

Record = Callable[[journal.Entry], None]  # journals an entry, or raises `Halted`


class _Failed(Exception):
    """Ends a trial whose `failure` has been set."""


class TrialRunner:
    """Takes a trial from wherever it stands to its result."""

    def __init__(self, state: SweepState, engine: Engine, grader: Grader, toolbox: Toolbox, record: Record) -> None:
        self.state, self.plan, self.engine, self.record = state, state.plan, engine, record
        self.grader, self.toolbox, self.memory = grader, toolbox, MemoryLimit(engine)

    async def run(self, trial: Trial) -> Result:
        """Raises `Halted`, and leaves the trial to do, if the sweep stops or a rule ends the run first."""
        use_case, answer = self.plan.use_cases[trial.run.use_case], None
        if not trial.failure:
            answer = await (self._converse(trial) if trial.is_multi_step else self._ask_once(trial))
        if answer and not trial.failure:
            ask, writers = partial(self._ask_for_scorer, trial), use_case.writers_for(trial.case)
            grade = await self.grader.grade(
                use_case.scorers, trial.case, answer, trial.request, ask, writers, self.plan.model_name(trial.run)
            )
        else:
            grade = Grade("error", None, [], trial.failure)
        result = result_of(self.plan, trial, answer, grade)
        scored = journal.Scored(trial.number, result, answer.trace if answer else None)
        self.record(self._without_copies(scored, trial) if scored.trace else scored)
        return result

    def _without_copies(self, scored: journal.Scored, trial: Trial) -> journal.Scored:
        steps = zip(trial.steps, self.state.step_offsets(trial.run.id, trial.number), strict=False)
        replies = [(step, offset) for step, offset in steps if isinstance(step, Replied)]
        return scored.without_copies(*replies[-1]) if replies else scored

    async def _ask_once(self, trial: Trial) -> Answer | None:
        try:
            answer = await self._reply(trial, trial.request)
        except _Failed:
            return None
        if (report := answer.reply.report) and trial.request and not answer.trace:
            talk = Conversation(trial.case, trial.request)
            talk.add_reply(answer.reply, report)
            return replace(answer, trace=talk.trace("answered"))
        return answer

    async def _converse(self, trial: Trial, new_session: str | None = None) -> Answer | None:
        """The last reply, with all the tool calls, and the tokens, time and price of all the model's replies."""
        assert trial.request
        use_case = self.plan.use_cases[trial.run.use_case]
        session = new_session or digest([trial.run.id, trial.number], 32)
        talk = Conversation(trial.case, trial.request, session, use_case.retrievers_for(trial.case))
        stop: StopReason = "answered"
        try:
            async with aclosing(TrialTools(self.toolbox, use_case.tools_for(trial.case), trial.case)) as tools:
                stop = await self._turns(trial, talk, tools)
        except _Failed:
            if trial.failure and trial.failure.code == SESSION_LOST and not new_session:
                # Going on would score an app that has forgotten the earlier turns.
                trial.failure, trial.attempts, trial.done, trial.steps = None, 0, 0, []
                return await self._converse(trial, os.urandom(16).hex())
        del trial.steps[trial.done :]
        if not (answers := trial.answers(Replied)):
            return None
        last = readable(answers[-1], self.plan.models[trial.run.model]).reply
        return replace(joined(answers, replace(last, tool_calls=talk.calls, native=None)), trace=talk.trace(stop))

    async def _turns(self, trial: Trial, talk: Conversation, tools: TrialTools) -> StopReason:
        user, scripted = self.plan.use_cases[trial.run.use_case].user, iter(trial.case.turns)
        while True:
            if (talk.user_turns or not user) and (stop := await self._models_turn(trial, talk, tools)):
                return stop
            if (text := next(scripted, None)) is None:
                if not user:
                    return "answered"
                if talk.user_turns >= user.max_turns:
                    return "max_turns"
                if END in (text := await self._users_turn(trial, talk, user)):
                    return "user_done"
            talk.add_user_turn(text)

    async def _models_turn(self, trial: Trial, talk: Conversation, tools: TrialTools) -> StopReason | None:
        """Until the model answers in text. Returns why the trial ends here, if it does."""
        for _ in range(self.plan.use_cases[trial.run.use_case].max_steps or MAX_STEPS):
            reply = (await self._reply(trial, talk.request())).reply
            if not (waiting := talk.add_reply(reply, reply.report)):
                return None
            answerable = [position for position in waiting if tools.answers(talk.calls[position])]
            for position in answerable:  # in order, since one may depend on what another did to the state
                await self._run_tool(trial, talk, tools, position)
            if len(answerable) < len(waiting):  # calling a tool that is only offered is the model's answer
                return "answered"
        return "max_steps"

    async def _reply(self, trial: Trial, request: Request | None) -> Answer:
        model, key = trial.run.model, trial.key
        spec = self.plan.models[model]
        if trial.done and request and key:
            key = self.engine.key_for(spec, request, trial.number % self.plan.repeat)

        def keep(answer: Answer) -> None:
            self._add(trial, Replied(trial.run.id, trial.number, answer, trial.done))
            self.memory.replied(model, answer.reply)

        if stored := trial.replayed(Replied):
            answer = stored.answer
            if key and not answer.cached:  # bought earlier, and perhaps never cached
                self.engine.remember(model, key, answer)
        else:
            assert request
            hit = await self._look_up(trial, model, key) if trial.done else trial.hit  # first steps are looked up ahead
            call = self._call(trial, request, keep, "model")
            try:
                answer = await self.engine.answer(model, call, key, hit)
            except CallError as error:
                trial.failure, trial.attempts = Failure(error.code, error.message), call.attempts
                raise _Failed from None
            trial.is_fresh |= bool(key and not hit)
        for ignored in answer.reply.report.ignored_keys if answer.reply.report else ():
            self.engine.events.warn(f"Model '{model}' returned `{ignored}`, which is not stored. Put it in `metadata`.")
        return readable(answer, spec)

    async def _look_up(self, trial: Trial, model: str, key: str | None) -> Answer | None:
        return await self.engine.look_up(model, key) if key and not trial.is_fresh else None

    def _add(self, trial: Trial, step: Step) -> None:
        self.record(step)
        trial.steps.append(step)
        trial.done += 1

    async def _run_tool(self, trial: Trial, talk: Conversation, tools: TrialTools, position: int) -> None:
        call = talk.calls[position]
        if not tools.is_replayable(call):
            del trial.steps[trial.done :]
        if not (step := trial.replayed(ToolRan)):
            if self.engine.is_halted:  # it may do something for real, and no reply could follow it
                raise Halted
            try:
                outcome = await tools.run(call, talk.state)
            except CodeError as error:
                trial.failure = Failure("tool_error", f"Tool '{call.name}': {error.message}")
                raise _Failed from None
            self._add(trial, step := ToolRan(trial.run.id, trial.number, trial.done, *outcome))
        talk.add_result(position, step.result, step.error, step.state)
        if excess := talk.excess:
            trial.failure = Failure("limit_exceeded", excess)
            raise _Failed

    async def _users_turn(self, trial: Trial, talk: Conversation, user: SimulatedUser) -> str:
        """What goes wrong here is an error of the trial, and never the model's fail."""
        spec = self.plan.models[user.model]

        def keep(answer: Answer) -> None:
            if _is_a_turn(talk, readable(answer, spec).reply):
                self._add(trial, UserSaid(trial.run.id, trial.number, answer, trial.done))
            else:
                self.record(UserSaid(trial.run.id, trial.number, answer, None))  # for its cost

        try:
            request = talk.request_for_user(user)
            # Each run and repeat has a user of its own, or a rerun would find only one of their replies in the cache.
            own = cache_key(self.plan.models[trial.run.model], talk.first, trial.number % self.plan.repeat)
            key = self.engine.key_for(spec, request, int(own[:12], 16))
            if stored := trial.replayed(UserSaid):
                answer = stored.answer
            else:
                call, hit = self._call(trial, request, keep, "user"), await self._look_up(trial, user.model, key)
                answer = await self.engine.answer(user.model, call, key, hit, partial(_is_a_turn, talk))
                trial.is_fresh |= bool(key and not answer.cached)
        except (CallError, EvalsError) as error:
            trial.failure = Failure("user_error", f"The simulated user, '{user.model}': {error.message}")
            raise _Failed from None
        if not _is_a_turn(talk, reply := readable(answer, spec).reply):
            cause = "was cut off; raise its max_tokens" if reply.finish_reason == "length" else "said nothing of use"
            trial.failure = Failure("user_error", f"The simulated user, '{user.model}', {cause}.")
            raise _Failed
        return reply.text.strip()

    def _call(self, trial: Trial, request: Request, keep: Callable[[Answer], None], role: journal.Role) -> Call:
        tally = self.state.tallies[trial.run.id]
        call = Call(request, keep, partial(tally.to_do, trial.number), partial(self._abandon, trial, role))
        call.history.is_suspect = trial.has_failed
        return call

    def _abandon(self, trial: Trial, role: journal.Role, usd: float | None) -> None:
        self.record(journal.Abandoned(trial.run.id, usd, role))

    async def _ask_for_scorer(self, trial: Trial, model: str, request: Request, usable: Usable) -> Answer:
        key = cache_key(self.plan.models[model], request)

        def keep(answer: Answer) -> None:
            self.record(journal.Judged(trial.run.id, trial.number, key if usable(answer.reply) else None, answer))

        stored = self.state.stored_verdict(trial.run.id, trial.number, key)
        return stored or await self.engine.ask(model, request, usable, keep, partial(self._abandon, trial, "judge"))


def _is_a_turn(talk: Conversation, reply: Reply) -> bool:
    """Ending a conversation in which the model has yet to speak would leave nothing to score."""
    is_whole = reply.finish_reason not in ("length", "content_filter") and not reply.refusal
    return is_whole and bool(reply.text.strip()) and (talk.steps > 0 or END not in reply.text)
