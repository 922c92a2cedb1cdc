"""Where a trial of many steps stands, and what each side is sent next. It does no I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.records import traces
from evalsweep.orchestrator.records.agents import SimulatedUser
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.traces import Patch, StopReason, Trace
from evalsweep.providers.records import AppReport, Message, Reply, Request, ToolCall, as_text

END = "###STOP###"
MOST_CALLS, LONGEST_RESULTS = 10_000, 32_000_000  # of a trial's tools; each request holds all their characters
USER_RULES = f"""\
You are playing a user who is talking to an assistant. Who you are, and what you want:

{{persona}}

Write only your next message to the assistant, as that user would. Say one thing at a time, give details when you are \
asked for them, and invent none that are not above.
Once the assistant has done what you want, or clearly will not, and you have nothing left to answer or confirm, \
reply with {END} and nothing else."""


class Conversation:
    """The history of one trial. `first` is the request that the prompt makes.

    What the tools named in `retrievers` return is its context."""

    def __init__(self, case: Case, first: Request, session: str | None = None, retrievers: Sequence[str] = ()) -> None:
        self.case, self.first, self.session = case, first, session
        self.history = list(first.messages)
        self.state: Any = case.new_state()
        self.calls: list[ToolCall] = []  # all so far, each with its result once it has one
        self.steps = self._results_size = 0
        self.user_turns = int(any(message.role != "system" for message in first.messages))
        self._trace, self._retrievers = Trace(context=[] if retrievers else None), retrievers
        self._seen = [  # by the user
            Message(message.role, message.text)
            for message in first.messages
            if message.role in ("user", "assistant") and message.text
        ]

    def request(self) -> Request:
        """The model's next. Only the user's own app is told of the session and the state."""
        request = replace(self.first, messages=list(self.history))
        if self.first.case is None:
            return request
        return replace(request, session=self.session, is_follow_up=self.steps > 0, state=self.state)

    def add_reply(self, reply: Reply, report: AppReport | None) -> list[int]:
        """Returns the positions in `calls` of those that wait for a result. An app may have answered its own."""
        self.steps += 1
        first = len(self.calls)
        self.calls += reply.tool_calls
        done = [call for call in reply.tool_calls if call.is_answered]
        waiting = [call for call in reply.tool_calls if not call.is_answered]
        added = [Message("assistant", "", [ToolCall(c.name, c.arguments, c.id) for c in done])] if done else []
        added += [*map(_tool_message, done), replace(reply.as_message(), tool_calls=waiting)]
        self.history += added
        self._trace.messages += map(traces.plain, added)
        if reply.text:
            self._seen.append(Message("assistant", reply.text))
        if report:
            self._add_report(report, len(added))
        return [at for at in range(first, len(self.calls)) if not self.calls[at].is_answered]

    def _add_report(self, report: AppReport, added: int) -> None:
        """The latest word counts: in a conversation, the context that matters is that of the last answer."""
        trace = self._trace
        self.state = self.state if report.state is None else msgspec.to_builtins(report.state)
        trace.context = trace.context if report.context is None else report.context
        trace.metadata = trace.metadata if report.metadata is None else report.metadata
        if report.messages is None:
            return
        if not self.first.multi_step or any(message.get("role") == "user" for message in report.messages):
            trace.messages, trace.is_whole = list(report.messages), True
        else:  # only what it did in this turn
            answer = trace.messages[-1]
            repeats_answer = report.messages and report.messages[-1].get("content") == answer["content"]
            trace.messages[-added:] = report.messages if repeats_answer else [*report.messages, answer]

    def add_result(self, position: int, result: Any, error: str | None, state: Patch) -> None:
        call = replace(self.calls[position], result=result if error is None else UNSET, error=error)
        self.calls[position], self.state = call, traces.patched(self.state, msgspec.to_builtins(state))
        self._add(message := _tool_message(call))
        self._results_size += len(message.text)
        if call.name in self._retrievers and error is None and (found := msgspec.to_builtins(result)):
            self._trace.context = [*(self._trace.context or ()), *(found if isinstance(found, list) else [found])]

    @property
    def excess(self) -> str | None:
        """The limit that its tool calls have passed."""
        if len(self.calls) > MOST_CALLS:
            return f"The model made over {MOST_CALLS:,} tool calls."
        if self._results_size > LONGEST_RESULTS:
            return f"The tools' results have over {LONGEST_RESULTS:,} characters."
        return None

    def add_user_turn(self, text: str) -> None:
        self.user_turns += 1
        self._add(message := Message("user", text))
        self._seen.append(message)

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self._trace.messages.append(traces.plain(message))

    def request_for_user(self, user: SimulatedUser) -> Request:
        """It holds no system prompt, tool call or reasoning. Roles are swapped, since a model writes as assistant."""
        rules = USER_RULES.replace("{persona}", templates.render(user.prompt, self.case))
        messages = [Message("system", rules), Message("user", "(The conversation begins.)")]
        for seen in self._seen:
            role = "assistant" if seen.role == "user" else "user"
            text = f"{messages.pop().text}\n\n{seen.text}" if messages[-1].role == role else seen.text
            messages.append(Message(role, text))
        if messages[-1].role == "assistant":
            messages.append(Message("user", "(The assistant says nothing.)"))
        return Request(messages)

    def trace(self, stop_reason: StopReason) -> Trace:
        state = traces.changes(self.case.new_state(), self.state)
        return replace(self._trace, state=state, steps=self.steps, stop_reason=stop_reason)


def _tool_message(call: ToolCall) -> Message:
    text = f"Error: {call.error}" if call.error is not None else "null" if call.result is None else as_text(call.result)
    return Message("tool", text, tool_call_id=call.id, name=call.name, is_error=call.error is not None)
