"""Run LLM evaluations across models and prompts, and say whether a difference is real.

The names in `__all__` are the whole API. Each is loaded on first use, so that `evals --help` and pytest start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalsweep.orchestrator.api.functions import arun, compare, compare_grid, load, optimize, run
    from evalsweep.orchestrator.api.inputs import Options
    from evalsweep.orchestrator.api.labels import add_labels, compare_labels, sample_labels
    from evalsweep.orchestrator.api.pytest_plugin import Evals
    from evalsweep.orchestrator.api.results import Run, Sweep
    from evalsweep.orchestrator.errors import EvalsError
    from evalsweep.orchestrator.records.comparisons import Comparison, GridRanking
    from evalsweep.orchestrator.records.labels import CorrectedComparison, JudgeCheck
    from evalsweep.orchestrator.records.optimizations import Optimization

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "CorrectedComparison",
    "Evals",
    "EvalsError",
    "GridRanking",
    "JudgeCheck",
    "Optimization",
    "Options",
    "Run",
    "Sweep",
    "add_labels",
    "arun",
    "compare",
    "compare_grid",
    "compare_labels",
    "load",
    "optimize",
    "run",
    "sample_labels",
]

_MODULES = {
    **dict.fromkeys(("arun", "compare", "compare_grid", "load", "optimize", "run"), "api.functions"),
    **dict.fromkeys(("Run", "Sweep"), "api.results"),
    **dict.fromkeys(("add_labels", "compare_labels", "sample_labels"), "api.labels"),
    **dict.fromkeys(("CorrectedComparison", "JudgeCheck"), "records.labels"),
    **dict.fromkeys(("Comparison", "GridRanking"), "records.comparisons"),
    "Evals": "api.pytest_plugin",
    "EvalsError": "errors",
    "Optimization": "records.optimizations",
    "Options": "api.inputs",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'evalsweep' has no attribute {name!r}")
        return getattr(import_module(f"evalsweep.orchestrator.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
