"""The options of a search, as the command line and the Python API both give them."""

from msgspec import Struct

from evalsweep.orchestrator.planning.options import Amount
from evalsweep.providers.records import Count


class OptimizeOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of `evals prompt optimize`. Each field is named after its flag."""

    use_case: str
    model: str
    reflect_with: str
    version: str
    prompt: str | None = None
    message: Count | None = None
    max_chars: Count | None = None
    max_calls: Count | None = None
    max_cost: Amount | None = None
    seed: int = 0
    force: bool = False
