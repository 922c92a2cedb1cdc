"""Compares mathematical answers by value, in child processes, which can be killed when sympy does not come back."""

import os
from importlib.util import find_spec
from pathlib import Path

from evalsweep.orchestrator.errors import require_extra
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, ScorerError, ScoringContext, Verdict, quoted
from evalsweep.providers.records import Positive
from evalsweep.providers.usercode.pool import FunctionPool
from evalsweep.providers.usercode.processes import CodeError

COMPARE = f"{Path(__file__).with_name('latex_child.py')}:compare"
CHILDREN = min(os.cpu_count() or 1, 4)  # each holds sympy, at some 80 MB
MODULE = "math_verify"
IS_INSTALLED = find_spec(MODULE) is not None


class Math(Comparing, tag="math", kw_only=True):
    """The output's final answer, in LaTeX or plain, has the value of `value` or the golden."""

    timeout: Positive = 10.0

    def check(self, case: Case, root: Path) -> None:
        if not IS_INSTALLED:  # known beforehand, as this is asked for every case
            require_extra("math", MODULE, "The `math` scorer")

    async def measure(self, context: ScoringContext) -> Verdict:
        pool = context.resources.pool(FunctionPool, COMPARE, None, CHILDREN, self.timeout)
        try:
            wanted, got, is_equal = await pool.call([self.wanted(context.case), context.output])
        except CodeError as error:
            if error.code == "timeout":
                raise ScorerError(f"the comparison ran for over {self.timeout:g} s, its `timeout`") from None
            raise ScorerError(error.message.replace(COMPARE, "math-verify")) from None
        if wanted is None:
            raise ScorerError(f"found no mathematics in the golden {quoted(self.wanted(context.case))}")
        if got is None:
            reason = f"expected {quoted(wanted)}, found no answer in {quoted(context.output)}"
            return Verdict(0.0, reason, doubt="unparsed")
        if is_equal:
            return Verdict(1.0, f"{quoted(got)} equals {quoted(wanted)}")
        return Verdict(0.0, f"expected {quoted(wanted)}, got {quoted(got)}")
