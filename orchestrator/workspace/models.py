"""Turns a model's name into the spec that a plan stores."""

from orchestrator.errors import not_found
from orchestrator.workspace.config import load_settings
from orchestrator.workspace.root import Workspace
from providers.keys import Keys
from providers.records import ModelSpec
from providers.vendors import pinned, spec_for_name


class Models:
    def __init__(self, workspace: Workspace) -> None:
        self.settings = load_settings(workspace)
        self.keys = Keys(workspace.root)
        self.configured = {name: pinned(name, spec, self.keys) for name, spec in self.settings.models.items()}

    def resolve(self, name: str) -> ModelSpec:
        if name in self.configured:
            return self.configured[name]
        if spec := spec_for_name(name):
            return pinned(name, spec, self.keys)
        advice = "Use a name from `evals model list`, or PROVIDER:MODEL, such as openai:gpt-5.5."
        raise not_found("model", name, [*self.configured, "echo"], advice)
