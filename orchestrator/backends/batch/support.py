"""Which models can go through a batch API, and the cancelling of their jobs."""

from collections.abc import Callable
from contextlib import aclosing, closing
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.secrets.keys import Keys

if TYPE_CHECKING:
    from evalsweep.providers.batches.base import BatchApi

PROVIDERS = ("openai", "anthropic", "gemini", "openai-compatible")
DEADLINE = 30  # seconds to pass a cancel on


def check_supported(plan: Plan) -> None:
    for run in plan.runs if plan.batch else ():
        if (use_case := plan.use_cases[run.use_case]).multi_step:
            message = f"'{use_case.name}' has trials of many steps, and a batch job may take a day for each."
            raise EvalsError("batch_unsupported", message, "Leave out --batch, or that use case.")
        if plan.models[run.model].provider not in PROVIDERS:
            message = f"Model '{run.model}' has no batch API that evals can use."
            raise EvalsError("batch_unsupported", message, "Leave out --batch, or that model.", alternatives=PROVIDERS)


def api_for(spec: ModelSpec, keys: Keys) -> "BatchApi":
    from evalsweep.providers.batches.anthropic import AnthropicBatches
    from evalsweep.providers.batches.gemini import GeminiBatches
    from evalsweep.providers.batches.openai import OpenAiBatches

    return {"anthropic": AnthropicBatches, "gemini": GeminiBatches}.get(spec.provider, OpenAiBatches)(spec, keys)


async def cancel_jobs(sweep: SweepFolder, keys: Keys) -> bool:
    """For a sweep that no process is running. Returns whether it had a job to cancel."""
    with sweep.claimed():
        state = SweepState(sweep)
        if sweep.plan.imported or not any(not job.cancelled for job in state.open_batches()):
            return False
        with closing(journal.Writer(sweep.journal)) as writer:
            await pass_cancel_on(state, keys, writer.append)
    return True


async def pass_cancel_on(state: SweepState, keys: Keys, record: Callable[[journal.Entry], object]) -> None:
    """The jobs stay open, so that a resume collects what they had finished."""
    from evalsweep.providers.batches.base import Undecided

    failure = None
    for job in state.open_batches():
        try:
            with anyio.fail_after(DEADLINE):
                async with aclosing(api_for(state.plan.models[job.model], keys)) as api:
                    with api.expecting():
                        if found := job.id or await api.find(job.token, job.requests, state.batch_ids()):
                            if not (await api.status(found)).ended:
                                await api.cancel(found)
                            record(replace(job, id=found, cancelled=True))
        except CallError as error:
            failure = from_call(error, job.model)
        except TimeoutError:
            failure = from_call(CallError(Fault.OVERLOADED, "timeout", "The cancel got no answer."), job.model)
        except Undecided:
            message = f"A job of model '{job.model}' was sent as a process died, and can't be told from others yet."
            failure = EvalsError("batch_unconfirmed", message, "Cancel it in the vendor's console.", Exit.UNFINISHED)
    if failure:
        raise failure
