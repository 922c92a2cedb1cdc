"""Completes the names that a workspace has: its use cases, models, adapters, runs and sweeps."""

from collections.abc import Callable
from contextlib import suppress

from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.typer_private import Context, Parameter

NEWEST = 20  # runs or sweeps


def _use_cases(app: App) -> list[str]:
    return app.workspace.use_cases()


def _adapters(app: App) -> list[str]:
    from evalsweep.orchestrator.workspace import adapters

    return list(adapters.files(app.workspace))


def _configured_models(app: App) -> list[str]:
    from evalsweep.orchestrator.workspace.config import load_settings

    return list(load_settings(app.workspace).models)


def _models(app: App) -> list[str]:
    return [*_configured_models(app), *(f"adapter:{name}" for name in _adapters(app))]


def _runs(app: App) -> list[str]:
    from evalsweep.orchestrator.store.queries import RunFilter, Store

    runs, _ = Store(app.workspace.root, lambda warning: None).runs(RunFilter(), NEWEST)
    return ["latest", *(run.id for run in runs), *(f"{run.model}/{run.prompt}" for run in runs)]


def _sweeps(app: App) -> list[str]:
    from evalsweep.orchestrator.store.queries import Store

    sweeps = Store(app.workspace.root, lambda warning: None).sweeps()
    return ["latest", *(summary.sweep for _, summary in sweeps[:NEWEST])]


_Lister = Callable[[App], list[str]]
_BY_VALUE: dict[str | None, _Lister] = {"MODEL": _models, "RUN": _runs, "RUN|NAME": _runs, "SWEEP": _sweeps}
_BY_GROUP: dict[str, _Lister] = {"use-case": _use_cases, "model": _configured_models, "adapter": _adapters}


def complete(ctx: Context, param: Parameter, incomplete: str) -> list[str]:
    app: App = ctx.obj
    by_flag = {"--use-case": _use_cases, "--name": _BY_GROUP.get(app.level.partition(" ")[0])}
    names: list[str] = []
    if lister := by_flag.get(param.opts[0]) or _BY_VALUE.get(param.metavar):
        with suppress(Exception):  # a broken file is for the command to report, and not for the Tab key
            names = lister(app)
    return [name for name in dict.fromkeys(names) if name.startswith(incomplete) and name.isprintable()]
