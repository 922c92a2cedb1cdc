"""Knows a promptfoo file, whose assertions would be taken for variables, and so would check nothing."""

from collections.abc import Callable, Set
from typing import Any

from evalsweep.orchestrator.errors import EvalsError

_TEST_KEYS = {"description", "vars", "assert", "options", "metadata", "threshold"}


def refuse_promptfoo(row: dict[str, Any], read: Callable[[], Set[str]]) -> None:
    """For a config, a test, or a table's row. `read` gives the names that the use case has a use for."""
    checks = row.get("assert")
    has_checks = isinstance(checks, list) and any(
        isinstance(one, dict) and one.keys() & {"type", "$ref"} for one in checks
    )
    is_test = has_checks or (isinstance(row.get("vars"), dict) and row.keys() <= _TEST_KEYS)
    is_config = len(row.keys() & {"prompts", "providers", "targets", "tests", "defaultTest", "redteam"}) > 1
    signs = {key for key in row if key.startswith("__expected")} | ({"vars", "assert"} if is_test else set())
    signs |= row.keys() & {"prompts", "providers", "targets", "tests"} if is_config and "id" not in row else set()
    if signs and signs.isdisjoint(read()):
        advice = (
            "Run `evals import promptfoo --file promptfooconfig.yaml`, on the suite's config, and keep this out "
            "of cases/."
        )
        message = "This is a promptfoo file, and not a file of cases. `evals import promptfoo` brings its suite over."
        raise EvalsError("invalid_case", message, advice)
