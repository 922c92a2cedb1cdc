"""What to do when an adapter ends a sweep. A sweep keeps the adapter as it was, so no resume takes up an edit."""

import shlex
from dataclasses import replace

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.providers.errors import CallError

NEW_RUN = "start a new run"
_OF_THE_FILE = ("selector_failed", "not_found", "redirected", "undefined_variable", "host_not_allowed", "bad_request")
_OF_FILE_OR_SERVICE = ("unreachable", "auth_failed", "poll_timeout")


def needs_edit(error: EvalsError | CallError) -> bool:
    """Whether it is a fault in an adapter's file."""
    return error.step is not None and error.code in _OF_THE_FILE


def may_need_edit(error: EvalsError | CallError) -> bool:
    return needs_edit(error) or (error.step is not None and error.code in _OF_FILE_OR_SERVICE)


def located(error: EvalsError, cause: CallError) -> EvalsError:
    """An error for many trials, with the place and the advice of the adapter's error in one of them."""
    return replace(
        error,
        message=error.message.replace(f"{cause.path}:{cause.line}, step {cause.step}: ", ""),
        suggestion=cause.suggestion or "Correct this step.",
        alternatives=cause.alternatives,
        path=cause.path,
        line=cause.line,
        step=cause.step,
        retryable=not needs_edit(cause),
    )


def with_steps(error: EvalsError, sweep: SweepFolder) -> EvalsError:
    """The error, with what comes after an edit of the adapter that it blames, if it blames one."""
    is_located = error.code == "trial_errors" and error.step is not None
    if sweep.is_draft or not (is_located or may_need_edit(error)) or not (test := _test_command(error, sweep)):
        return error
    when = "After" if needs_edit(error) or (is_located and not error.retryable) else "If"
    steps = f"{when} you edit the file, check it with `{test}`, and {NEW_RUN}: this sweep keeps the old file."
    return replace(error, suggestion=f"{error.suggestion} {steps}")


def _test_command(error: EvalsError, sweep: SweepFolder) -> str | None:
    plan = sweep.plan
    users = [name for name, spec in plan.models.items() if spec.definition and spec.definition["path"] == error.path]
    if not users:
        return None
    spec = plan.models[users[0]]
    model, words = spec.variant_of or users[0], ["evals", "adapter", "test", "--name", spec.adapter or spec.model]
    if not model.startswith("adapter:"):
        words += ["--model", model]
    use_case = next((plan.use_cases[run.use_case].name for run in plan.runs if run.model == users[0]), None)
    if use_case and (sweep.root / "use-cases" / use_case / "prompts").is_dir():  # the API's may have no files
        words += ["--use-case", use_case]
    return shlex.join(words)
