"""An adapter made ready to run. Making it finds every mistake that needs no case and no reply."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from evalsweep.providers.adapter.definition import Definition, Location, Output, Poll, Rule
from evalsweep.providers.adapter.placeholders import Preparation, TextTemplate, map_leaves
from evalsweep.providers.adapter.requests import RequestBuilder, configured_url, origin_of, prepared_headers
from evalsweep.providers.adapter.selectors import Selector
from evalsweep.providers.app_reports import REPORTED, ReturnedCall, report_of, unusable
from evalsweep.providers.records import ModelSpec, Reply, ToolCall, Usage, as_text
from evalsweep.providers.wires.fields import tool_call


@dataclass
class Stage:
    """A step of the pipeline, ready to run."""

    name: str
    location: Location
    builder: RequestBuilder | None = None
    selector: Selector | None = None  # `select`, or a poll's `until`
    poll: Poll | None = None


@dataclass
class ErrorCheck:
    """An entry under `errors`, ready to be held against a response."""

    rule: Rule
    when: Selector | None
    message: TextTemplate | None
    location: Location

    def fits(self, step: str, status: int, value: Any) -> bool:
        rule = self.rule
        applies = rule.step in (None, step) and status in (rule.status or [status])
        return applies and (self.when is None or self.when.holds(value))


class Program:
    """An adapter with a model's settings filled in, and its selectors and templates compiled."""

    def __init__(self, spec: ModelSpec, expand: Callable[[str], str] = str, has_model: bool = True) -> None:
        """A check needs neither keys nor a model: with no `expand`, variables are left as they are."""
        definition = msgspec.convert(spec.definition, Definition)
        adapter, top = definition.adapter, Location(definition)
        self.path, self.settings = definition.path, {"args": {}, "params": spec.params}
        for name, value in (adapter.args | spec.args).items():
            with (top / "args" / name).blamed():
                self.settings["args"][name] = map_leaves(value, str, expand)
        context = Preparation(self.settings, expand, has_model)
        shared = prepared_headers(adapter.headers | spec.headers, top / "headers", context)
        self.stages: list[Stage] = []
        for position, (name, step) in enumerate(zip(adapter.step_names(), adapter.pipeline, strict=True)):
            location = Location(definition, f"pipeline.{position}", name)
            if name in context.earlier:
                raise location.invalid(f"Two steps are named '{name}'.", "Rename one.")
            stage = Stage(name, location / step.kind, poll=step.poll)
            if exchange := step.request or step.poll:
                after_request = any(earlier.builder for earlier in self.stages)
                stage.builder = RequestBuilder(exchange, stage.location, context, shared, after_request)
            if step.poll:
                stage.selector = Selector(step.poll.until, stage.location / "until")
            elif step.select is not None:
                stage.selector = Selector(step.select, stage.location)
            self.stages.append(stage)
            context.earlier.append(name)
        self.from_case = list(context.from_case)
        self.checks = [_check(rule, top / "errors" / n, context) for n, rule in enumerate(adapter.errors)]
        output = Output(adapter.output) if isinstance(adapter.output, str) else adapter.output
        sources = msgspec.to_builtins(output)
        self.output = {name: Selector(source, top / "output" / name) for name, source in sources.items()}
        with (top / "hosts").blamed():
            urls = [configured_url(expand(host), top / "hosts") for host in adapter.hosts]
        urls += [stage.builder.address.base for stage in self.stages if stage.builder]
        self.origins = {origin_of(url): url for url in urls if url}

    def reply(self, value: Any) -> Reply:
        reply = Reply(as_text(self.output["text"].pick(value)))
        if "reasoning" in self.output:
            reply.reasoning = as_text(self.output["reasoning"].pick(value, nullable=True)) or None
        read, written = self._amount("input_tokens", value), self._amount("output_tokens", value)
        if read is not None and written is not None:
            reply.usage = Usage(round(read), round(written))
        reply.cost_usd = self._amount("cost_usd", value)
        reply.tool_calls = self._calls(value)
        reply.report = report_of({name: self._reported(name, value) for name in REPORTED if name in self.output})
        return reply

    def _reported(self, name: str, value: Any) -> Any:
        found = self.output[name].pick(value, nullable=True)
        if problem := unusable(name, found):
            raise self.output[name].failure(value, problem)
        return found

    def _calls(self, value: Any) -> list[ToolCall]:
        found = self._reported("tool_calls", value) if "tool_calls" in self.output else None
        try:
            calls = [call.as_call() for call in msgspec.convert(found or [], list[ReturnedCall])]
        except msgspec.ValidationError as problem:
            error = self.output["tool_calls"].failure(value, f"is not a list of calls ({problem})")
            error.suggestion = "Give each a name and arguments, as in steps[].{name: tool, arguments: input}."
            raise error from None
        # Most services give arguments as JSON text.
        return [replace(call, arguments=tool_call(call.name, call.arguments, None).arguments) for call in calls]

    def _amount(self, name: str, value: Any) -> float | None:
        found = self.output[name].pick(value, nullable=True) if name in self.output else None
        if found is not None and not (type(found) in (int, float) and 0 <= found < math.inf):
            error = self.output[name].failure(value, "is not a number of 0 or more")
            error.suggestion = "Select a number. For one sent as text, use to_number(...)."
            raise error
        return found


def _check(rule: Rule, location: Location, context: Preparation) -> ErrorCheck:
    if rule.step not in (None, *context.earlier):
        advice = f"Use one of: {', '.join(context.earlier)}."
        raise (location / "step").invalid(f"No step is named '{rule.step}'.", advice, *context.earlier)
    when = None if rule.when is None else Selector(rule.when, location / "when")
    return ErrorCheck(
        rule, when, TextTemplate(rule.message, location / "message", context) if rule.message else None, location
    )
