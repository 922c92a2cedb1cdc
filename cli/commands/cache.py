"""`evals cache`: showing and clearing the stored replies."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import RUN, command, group

if TYPE_CHECKING:
    from evalsweep.orchestrator.store.cache import Cache

group("cache", "Replies that were already paid for.", RUN)


def _opened(app: App) -> "closing[Cache]":
    from evalsweep.orchestrator.store.cache import Cache
    from evalsweep.orchestrator.store.plan import RunLimits
    from evalsweep.orchestrator.workspace.config import load_settings

    days = load_settings(app.workspace).defaults.cache_days or RunLimits().cache_days
    return closing(Cache(app.workspace.root, days, app.warn, app.dry_run))


@command(
    "cache show",
    "evals cache show",
    output="entries expired bytes models",
)
def show(app: App) -> Any:
    """Show what the cache holds."""
    with _opened(app) as cache:
        return cache.describe()


@command(
    "cache clear",
    "evals cache clear --model sim-small --yes",
    output="deleted",
    errors="confirmation_required",
    writes=True,
)
def clear(
    app: App,
    model: Annotated[str | None, flags.text("Only this model's replies.", "MODEL", "--model")] = None,
    expired: Annotated[bool, flags.switch("--expired", "Only replies too old to be used.")] = False,
    yes: flags.Yes = False,
) -> Any:
    """Empty the cache. Stored runs keep their outputs."""
    app.confirm("cached replies that were paid for", yes or expired)
    with _opened(app) as cache:
        return {"deleted": cache.clear(model, expired)}
