"""The fixture `evals`, and the scores in pytest's closing summary. Nothing else is loaded until a test runs a sweep."""

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pytest

if TYPE_CHECKING:
    from evalsweep.orchestrator.api.inputs import Names, Options
    from evalsweep.orchestrator.api.results import Sweep

PROPERTY = "evals"  # of a test's report, which also carries it from an xdist worker and into JUnit files


class Evals:
    """What the fixture gives: `run` and `arun`, with pytest's root as the workspace."""

    def __init__(self, root: Path, unreported: list[str]) -> None:
        self._root, self._unreported = root, unreported

    def run(self, use_case: "Names | None" = None, **options: "Unpack[Options]") -> "Sweep":
        """As `evalsweep.run`."""
        from evalsweep.orchestrator.api.functions import run
        from evalsweep.orchestrator.errors import EvalsError

        __tracebackhide__ = True
        options["workspace"] = options.get("workspace") or self._root
        try:
            return self._noted(run(use_case, **options))
        except EvalsError as error:  # the mistake is in the test, and our frames would bury it
            raise error.with_traceback(None) from None

    async def arun(self, use_case: "Names | None" = None, **options: "Unpack[Options]") -> "Sweep":
        """As `evalsweep.arun`."""
        from evalsweep.orchestrator.api.functions import arun
        from evalsweep.orchestrator.errors import EvalsError

        __tracebackhide__ = True
        options["workspace"] = options.get("workspace") or self._root
        try:
            return self._noted(await arun(use_case, **options))
        except EvalsError as error:
            raise error.with_traceback(None) from None

    def _noted(self, sweep: "Sweep") -> "Sweep":
        from evalsweep.orchestrator.api.display import line

        self._unreported += [f"{line(run)}, run {run.id}" for run in sweep.runs]
        return sweep


class _Reporter:
    """Gives each sweep's scores to the test that was running, also where a wider fixture of the user's ran it."""

    def __init__(self) -> None:
        self.unreported: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        item.user_properties += [(PROPERTY, line) for line in self.unreported]
        self.unreported.clear()
        return (yield)


@pytest.fixture(scope="session")
def evals(pytestconfig: pytest.Config) -> Evals:
    """Runs LLM evaluations: `evals.run(...).assert_passed()`, or `await evals.arun(...)`."""
    pytestconfig.pluginmanager.register(reporter := _Reporter())
    return Evals(pytestconfig.rootpath, reporter.unreported)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for some in terminalreporter.stats.values() for report in some)
    scores = {
        (report.nodeid, line): None
        for report in reports
        for name, line in getattr(report, "user_properties", ())
        if name == PROPERTY
    }
    if scores:
        terminalreporter.section("evals")
    shown = None
    for test, line in sorted(scores, key=lambda score: score[0]):
        if test != shown:
            terminalreporter.line(shown := test)
        terminalreporter.line(f"  {line}")
