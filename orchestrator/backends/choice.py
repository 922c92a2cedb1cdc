"""Chooses the backend that a run's options ask for, and checks that a plan can run on it."""

import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import msgspec

from evalsweep.orchestrator.backends import here
from evalsweep.orchestrator.backends.cluster import LOCAL
from evalsweep.orchestrator.errors import EvalsError, require_extra, usage
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.secrets.keys import REFERENCE, Keys


def check(plan: Plan, keys: Keys, options: RunOptions) -> None:
    """Raises what can be known without contacting anything."""
    _check_callables(plan, options)
    if options.cluster is not None:
        if plan.batch:  # which only a resume can ask for
            raise usage("--batch and --cluster don't go together.", f"Continue with {plan.resume_command()}.")
        require_extra("cluster", "distributed", "--cluster")
    if options.cluster in (None, LOCAL):
        for name in plan.called_models():
            here.connect_here(keys, keys.root, options.callables, name, plan.models[name])
        return
    if not re.fullmatch(r"(\w+://)?[^\s/@]+:\d{1,5}", options.cluster or ""):
        raise usage("--cluster got no scheduler's address.", "Write tcp://HOST:8786, tls://HOST:8786 or `local`.")
    for name in plan.called_models():
        if keys.inline.keys() & REFERENCE.findall(msgspec.json.encode(plan.models[name]).decode()):
            message = f"Model '{name}' has a credential typed into its settings, and keys are never sent to workers."
            raise EvalsError("missing_key", message, "Write ${NAME} in its place, and set NAME on each worker.")


def _check_callables(plan: Plan, options: RunOptions) -> None:
    """A callable exists only in the process that was handed it."""
    needed = plan.callables()
    if missing := [name for name in needed if name not in options.callables]:
        message = f"Sweep {plan.id} needs Python callables that are not stored: {', '.join(missing)}."
        raise EvalsError("callable_missing", message, f"Continue with {plan.resume_command()}.")
    if needed and (options.cluster is not None or options.detach):
        message = f"The callable '{needed[0]}' can't run in another process, as `cluster` and `detach` need."
        raise usage(message, "Put it in a file, and name it as FILE.py:NAME in evals.yaml or config.yaml.")


def backend_for(
    plan: Plan, keys: Keys, options: RunOptions, warn: Callable[[str], None], stopped: Callable[[], EvalsError | None]
) -> AbstractAsyncContextManager[here.Backend]:
    """Call `check` first. Entering it raises `EvalsError` if the cluster can't be used, or if `stopped` gives one."""
    if options.cluster is None:
        return here.backend(keys, keys.root, options.callables)
    from evalsweep.orchestrator.backends.cluster.remote import on_cluster

    return on_cluster(plan, keys, options.cluster, warn, stopped)
