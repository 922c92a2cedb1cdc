"""The user's own Python function or command, as a model."""

from providers.records import ModelSpec


def files_of(spec: ModelSpec) -> list[str]:
    """The workspace files that define a model, for a plan to record."""
    return []
