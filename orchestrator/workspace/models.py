"""Turns a model's name into the spec that a plan stores."""

import shlex
from difflib import get_close_matches

from msgspec.structs import replace

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, not_found
from evalsweep.orchestrator.workspace import adapters, key_checks
from evalsweep.orchestrator.workspace.config import Settings, load_settings
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml, read_text
from evalsweep.orchestrator.workspace.root import SETTINGS_FILE, Workspace
from evalsweep.providers.adapter.definition import Definition
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.secrets.credentials import SECRET_NAME
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import VENDORS, pinned, spec_for_name


class Models:
    """The models that a workspace can name: those in evals.yaml, its adapters, and PROVIDER:MODEL."""

    def __init__(self, workspace: Workspace, strict: bool = True) -> None:
        """Unless `strict`, a broken adapter is an error only for whoever resolves a model that uses it."""
        self.workspace, self.keys = workspace, Keys(workspace.root)
        self.settings = _settings(workspace)
        # All are read now, so that `keys` holds their typed-in credentials for a sweep that is resumed.
        self.adapters: dict[str, Definition | EvalsError] = {}
        for name in adapters.files(workspace):
            try:
                self.adapters[name] = adapters.load(workspace, name, self.keys)
            except EvalsError as error:
                self.adapters[name] = error
        self.configured: dict[str, ModelSpec] = {}
        self._broken: dict[str, EvalsError] = {}
        for name, spec in self.settings.models.items():
            self._add(name, spec)
        if strict:
            self.check()

    def _add(self, name: str, spec: ModelSpec) -> None:
        if mistake := key_checks.mistake_in(spec, self.keys):
            raise self._located(mistake[1], name, mistake[0])
        if misplaced := _misplaced(spec):
            error = EvalsError("invalid_config", f"Model '{name}' can't have `{misplaced[0]}`.", misplaced[1])
            raise self._located(error, name, misplaced[0])
        self.configured[name] = spec = pinned(name, replace(spec, definition=None, variant_of=None), self.keys)
        if spec.provider == "adapter":
            try:
                self.configured[name] = self.with_adapter(name, spec)
            except EvalsError as error:
                self._broken[name] = self._located(error, name, "args" if error.step else "adapter")
                self.configured[name] = replace(spec, args=self.keys.lift_data(name, "args", spec.args))

    def check(self) -> None:
        for error in (*self.adapters.values(), *self._broken.values()):
            if isinstance(error, EvalsError):
                raise error

    def resolve(self, name: str) -> ModelSpec:
        if name in self._broken:
            raise self._broken[name]
        if name in self.configured:
            return self.configured[name]
        provider, _, adapter = name.partition(":")
        if provider == "adapter" and adapter:
            return self.with_adapter(name, ModelSpec(provider=provider, model=adapter))
        if spec := spec_for_name(name):
            return pinned(name, spec, self.keys)
        define = f"evals model add --name {shlex.quote(name)} --provider PROVIDER --model ID"
        advice = "Use a name from `evals model list`, or PROVIDER:MODEL, such as anthropic:claude-haiku-4-5."
        advice += f" Or define this name with `{define}`."
        if name in self.adapters:
            advice = f"For the adapter, write adapter:{name}."
        known = [*self.configured, *(f"adapter:{one}" for one in self.adapters)]
        raise not_found("model", name, known + get_close_matches(name.casefold(), ["echo"]), advice)

    def with_adapter(self, name: str, spec: ModelSpec) -> ModelSpec:
        adapter = spec.adapter or spec.model
        if spec.base_url or spec.api_key_env:
            message = f"Model '{name}' is an adapter, which reads neither `base_url` nor `api_key_env`."
            raise EvalsError("invalid_config", message, "Pass the address in `args`, and the key as ${NAME}.")
        adapters.path_of(self.workspace, adapter)
        if isinstance(definition := self.adapters[adapter], EvalsError):
            raise definition
        return adapters.bound(name, replace(spec, adapter=adapter), definition, self.keys)

    def _located(self, error: EvalsError, name: str, setting: str) -> EvalsError:
        raw = parse_yaml(read_text(self.workspace.root / SETTINGS_FILE))
        return error.at(SETTINGS_FILE, conversion.line_of(raw["models"][name], setting))


def _misplaced(spec: ModelSpec) -> tuple[str, str] | None:
    """A setting that the model would not read, and what to do about it."""
    for setting, provider in (("region", "bedrock"), ("project", "vertex"), ("location", "vertex")):
        if getattr(spec, setting) and spec.provider != provider:
            return setting, "Bedrock has `region`, and Vertex has `project` and `location`. Others have `base_url`."
    if spec.api_key_command and spec.api_key_env:
        return "api_key_command", "Give it or `api_key_env`, not both."
    if spec.api_key_command and spec.provider not in (*VENDORS, "adapter"):
        return (
            "api_key_command",
            "It is for a model that is called over HTTP. Your own code can run the command itself.",
        )
    return None


def _settings(workspace: Workspace) -> Settings:
    try:
        return load_settings(workspace)
    except conversion.UnknownKey as error:
        # The near name for `api_key` is `api_key_env`, which would invite the user to paste the key there.
        if SECRET_NAME.search(error.key):
            error.message += " A key is never written in evals.yaml."
            error.suggestion = key_checks.ADVICE
        raise
