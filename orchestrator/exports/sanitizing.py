"""Takes secrets, code, addresses and this machine's paths out of a sweep that leaves it."""

import re
import sys
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.traces import Trace
from evalsweep.orchestrator.store.journal import ToolRan
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.records import Json, ModelSpec
from evalsweep.providers.secrets.keys import Keys

_SEAL = re.compile(r"sha256:[0-9a-f]{16}")
_FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s="'])(?:[A-Za-z]:|~)?[/\\](?:[^\s/\\"']+[/\\])+""")
_RUNNABLE = ("function", "command", "python")


def _seal(value: Any) -> str:
    """Tells whether two values are the same, and nothing else. Sealing twice changes nothing."""
    return value if isinstance(value, str) and _SEAL.fullmatch(value) else f"sha256:{digest(value, 16)}"


def _sealed_mapping(mapping: Json) -> Json:
    return {"sealed": _seal(mapping["sealed"] if list(mapping) == ["sealed"] else mapping)} if mapping else {}


def sealed(plan: Plan) -> Plan:
    """The plan with digests in place of all that could be run or contacted."""
    models = {
        name: replace(
            spec,
            base_url=spec.base_url and _seal(spec.base_url),
            command=spec.command and _seal(spec.command),
            api_key_command=spec.api_key_command and _seal(spec.api_key_command),
            headers=_sealed_mapping(spec.headers),
            args=_sealed_mapping(spec.args),
            definition=spec.definition and _sealed_mapping(spec.definition),
            python=None,
        )
        for name, spec in plan.models.items()
    }
    return replace(plan, models=models, files={name: _seal(text) for name, text in plan.files.items()}, imported=True)


class Sanitizer:
    """Cases and answers are the user's data, and stay as they are. Settings and messages are cleaned."""

    def __init__(self, keys: Keys) -> None:
        keys.hide_all()
        self.keys = keys
        folders = {Path.home(): "~", Path(sys.base_prefix): "<python>", Path(sys.prefix): "<python>", keys.root: "."}
        self._names = {
            spelling: name
            for folder, name in folders.items()
            if len(folder.parts) > 1
            for spelling in (str(folder), folder.as_posix(), repr(str(folder))[1:-1])  # errors double each backslash
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._folders = re.compile(rf"(?<![\w/\\.])(?:{'|'.join(map(re.escape, longest_first))})(?![\w-])")

    def plan(self, plan: Plan) -> Plan:
        use_cases = [
            replace(
                one,
                scorers=[self._settings(scorer) for scorer in one.scorers],
                tool_specs=[*map(self._tool, one.tool_specs)],
            )
            for one in plan.use_cases
        ]
        models = {name: self._model(spec) for name, spec in plan.models.items()}
        files = {self._command(name): text for name, text in plan.files.items()}
        return sealed(replace(plan, use_cases=use_cases, models=models, files=files))

    def case(self, case: Case) -> Case:
        return replace(case, scorers=[self._settings(scorer) for scorer in case.scorers]) if case.scorers else case

    def result(self, result: Result) -> Result:
        for score in result.scores:
            score.reason = self._text(score.reason)
        if result.error:
            result.error.message = self._text(result.error.message)
        for call in result.tool_calls:
            call.error = call.error and self._text(call.error)
        return result

    def tool_ran(self, step: ToolRan) -> ToolRan:
        return replace(step, error=step.error and self._text(step.error))

    def trace(self, trace: Trace) -> Trace:
        for message in trace.messages:
            if message.get("is_error") and isinstance(message.get("content"), str):
                message["content"] = self._text(message["content"])
        return trace

    def _text(self, text: str) -> str:
        return self._folders.sub(lambda folder: self._names[folder[0]], self.keys.scrub(text))

    def _command(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._command(word) for word in value]
        if not isinstance(value, str):
            return value
        return _FOLDERS_OF_A_PATH.sub("", self._text(value).replace("<python>", ""))

    def _settings(self, settings: Json) -> Json:
        scrubbed = self.keys.scrub(settings)
        return {
            name: self._command(value) if name in (*_RUNNABLE, "transform") else value
            for name, value in scrubbed.items()
        }

    def _tool(self, spec: ToolSpec) -> ToolSpec:
        server = spec.mcp and replace(spec.mcp, command=_seal(self._command(spec.mcp.command)))
        return replace(spec, function=self._command(spec.function), python=None, mcp=server)

    def _model(self, spec: ModelSpec) -> ModelSpec:
        runnable = {name: self._command(getattr(spec, name)) for name in _RUNNABLE}
        return replace(spec, params=self.keys.scrub(spec.params), **runnable)
