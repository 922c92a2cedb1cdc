"""`evals baseline`: the committed scores that gates compare with."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import RESULTS, command, group

group("baseline", "Committed scores that gates compare with.", RESULTS)
Name = Annotated[str, flags.text("The baseline's name, such as main.", "NAME", "--name")]
Owner = Annotated[str | None, flags.text("Only this use case.", "NAME", "--use-case")]
FIELDS = "name use_case score cases partial split run model prompt variant started_at path"


@command(
    "baseline set",
    "evals baseline set --run sim-large/v2 --name main",
    output=f"{FIELDS} created",
    errors="use_case_not_found invalid_name partial_run no_score already_exists"
    " invalid_baseline newer_format unknown_metric no_value",
    writes=True,
)
def set_(
    app: App,
    run: flags.RunId,
    name: Name,
    partial: Annotated[bool, flags.switch("--partial", "Accept a run that scored only some cases.")] = False,
    metric: Annotated[list[str] | None, flags.text("Also keep what this metric needs.", "NAME")] = None,
    force: flags.Force = False,
) -> Any:
    """Write a run's scores to a file, for `run --baseline NAME`."""
    from evalsweep.orchestrator.analysis.gating import baselines

    return baselines.put(app.workspace, app.store, run, name, partial, force, metric or ())


@command(
    "baseline list",
    "evals baseline list",
    output=FIELDS,
    errors="invalid_baseline newer_format",
    columns="name use_case score cases model prompt run started_at",
)
def list_(app: App, use_case: Owner = None) -> Any:
    """List the baselines."""
    from evalsweep.orchestrator.analysis.gating import baselines

    return baselines.listing(app.workspace, use_case)


@command(
    "baseline delete",
    "evals baseline set --run latest --name main && evals baseline delete --name main --yes",
    output="name use_case deleted",
    errors="baseline_not_found confirmation_required",
    writes=True,
)
def delete(app: App, name: Name, use_case: Owner = None, yes: flags.Yes = False) -> Any:
    """Delete a baseline's file."""
    from evalsweep.orchestrator.analysis.gating import baselines

    owner, path = baselines.find(app.workspace, use_case, name)
    app.confirm(f"baseline '{name}' of '{owner}'", yes)
    app.workspace.remove(path)
    return {"name": name, "use_case": owner, "deleted": True}
