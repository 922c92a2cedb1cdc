from typing import Annotated, Any

from cli import flags
from cli.app import App
from cli.registry import RUN, command, group

group("cache", "Replies that were already paid for.", RUN)


@command(
    "cache show",
    "evals cache show",
    output="entries expired bytes models",
    keywords="size stored replies stats",
)
def show(app: App) -> Any:
    """Show what the cache holds."""
    from orchestrator.run import caching

    return caching.describe(app.workspace, app.warn)


@command(
    "cache clear",
    "evals cache clear --model sim-small --yes",
    output="deleted",
    errors="confirmation_required",
    keywords="empty wipe flush forget stale stored replies responses",
    writes=True,
)
def clear(
    app: App,
    model: Annotated[str | None, flags.text("Only this model's replies.", "MODEL", "--model")] = None,
    expired: Annotated[bool, flags.switch("--expired", "Only replies too old to be used.")] = False,
    yes: flags.Yes = False,
) -> Any:
    """Empty the cache. Stored runs keep their outputs."""
    from orchestrator.run import caching

    app.confirm("cached replies that were paid for", yes or expired)
    return {"deleted": caching.clear(app.workspace, model, expired, app.warn)}
