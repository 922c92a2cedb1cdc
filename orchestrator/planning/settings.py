"""Settles each setting: a flag beats evals.yaml, which beats the default."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import convert
from msgspec.structs import asdict, replace

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import check_bounded
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.files import store_folder
from evalsweep.orchestrator.planning.options import LIMIT_FLAGS, RunOptions
from evalsweep.orchestrator.store.plan import Plan, RunLimits
from evalsweep.orchestrator.workspace import key_checks
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.providers.adapter.definition import Definition
from evalsweep.providers.connect import connect
from evalsweep.providers.records import CAP_NAMES, Json, ModelSpec

LANE_LIMITS = ("concurrency", "rpm", "tpm")
THOROUGH_REPEATS = 3


def flagged(options: RunOptions) -> Json:
    """The fields of `RunLimits` that flags set."""
    given = options.given(LIMIT_FLAGS) | ({} if options.retries is None else {"last_try": False})
    return given | ({"cache": False} if options.no_cache or options.only_failed else {})


def with_sources(models: Models, options: RunOptions) -> dict[str, Json]:
    """The value of `repeat` and of each field of `RunLimits`, and where it came from."""
    repeat = options.repeat or (THOROUGH_REPEATS if options.thorough else None)
    layers: dict[str, Json] = {
        "flag": flagged(options) | {"repeat": repeat},
        "evals.yaml": asdict(models.settings.defaults),
        "default": asdict(RunLimits()) | {"repeat": 1},
    }

    def settle(name: str) -> Json:
        source = next((source for source, layer in layers.items() if layer.get(name) is not None), "default")
        return {"value": layers[source][name], "source": source}

    return {name: settle(name) for name in layers["default"] if name != "last_try"}


def limits(models: Models, options: RunOptions) -> RunLimits:
    settled = with_sources(models, options)
    values: dict[str, Any] = {name: setting["value"] for name, setting in settled.items() if name != "repeat"}
    # A model's own limit beats the file's default, so only a flag goes into the limits.
    values.update({name: getattr(options, name) for name in LANE_LIMITS})
    return RunLimits(**values, last_try=settled["retries"]["source"] == "default")


def planned_model(models: Models, name: str, params: Json | None = None) -> ModelSpec:
    """`params` are a grid's, which beat the model's own. One that is None is left unset."""
    spec, defaults = models.resolve(name), models.settings.defaults
    if params:
        gone = {key for key in params if params[key] is None} | ({*CAP_NAMES} if params.keys() & CAP_NAMES else set())
        kept = {key: value for key, value in spec.params.items() if key not in gone}
        spec = replace(spec, params=kept | {key: params[key] for key in params if params[key] is not None})
        if mistake := key_checks.mistake_in(spec, models.keys):
            raise mistake[1]
        spec.variant_of = name
    own = {limit: getattr(spec, limit) or getattr(defaults, limit) for limit in LANE_LIMITS}
    return replace(spec, price=spec.price or pricing.listed_price(spec), **own)


def engine_for(models: Models, name: str, options: RunOptions, warn: Callable[[str], None]) -> Engine:
    """An engine that asks one of the workspace's models outside any sweep, under the limits that a run would have."""
    root, spec, settled = models.workspace.root, planned_model(models, name), limits(models, options)
    if settled.max_cost is not None:
        check_bounded(name, spec)
    store_folder(root)
    engine = Engine(root, settled, Events(on_warning=warn))
    engine.add({name: spec}, lambda name, spec: connect(spec, models.keys, root))
    return engine


def refresh(plan: Plan, models: Models) -> Iterator[str]:
    """For a resume. It takes up settings that alter no result, such as `api_key_env`, and warns of other edits."""
    for name in plan.called_models():
        planned = plan.models[name]
        today = models.configured.get(name := planned.variant_of or name)
        if today and today.base_url == planned.base_url:
            planned.api_key_env, planned.api_key_command = today.api_key_env, today.api_key_command
            planned.prompt_cache = today.prompt_cache
        if today and any(
            getattr(today, key) != getattr(plan.models[name], key) for key in ("model", "base_url", "params")
        ):
            advice = "`evals rescore` uses the new ones" if name in plan.judges else "a new run uses the new ones"
            yield f"Model '{name}' has been edited. A resume keeps the settings that the sweep began with; {advice}."
        file = planned.definition and models.adapters.get(planned.adapter or planned.model)
        if isinstance(file, Definition) and file.adapter != convert(planned.definition, Definition).adapter:
            yield f"{file.path} has been edited. A resume keeps the old file; a new run uses the new one."
