"""The services that `provider` can name. One that speaks a known wire format is a row here."""

from dataclasses import dataclass

from msgspec.structs import replace

from providers.keys import Keys
from providers.records import ModelSpec


@dataclass(frozen=True)
class Vendor:
    wire: str = "chat"
    base_url: str | None = None
    url_env: str | None = None
    key_envs: tuple[str, ...] = ()
    key_header: str | None = None  # None sends a bearer token
    needs_key: bool = False  # at its own address; a stand-in or a gateway may need none
    cap_param: str = "max_tokens"
    prices: str | None = None  # its id in genai-prices


VENDORS = {
    "openai": Vendor(
        base_url="https://api.openai.com/v1",
        url_env="OPENAI_BASE_URL",
        key_envs=("OPENAI_API_KEY",),
        needs_key=True,
        cap_param="max_completion_tokens",
        prices="openai",
    ),
    "anthropic": Vendor(
        wire="messages",
        base_url="https://api.anthropic.com",
        url_env="ANTHROPIC_BASE_URL",
        key_envs=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        needs_key=True,
        prices="anthropic",
    ),
    "openai-compatible": Vendor(url_env="OPENAI_BASE_URL"),
}
SIMULATED = ("echo", "mock")
APPS = ("python", "exec", "adapter")  # the user's own code or service, which can change behind one name
PROVIDERS = (*VENDORS, *APPS, *SIMULATED)
NAME_PREFIXES = {"claude-": "anthropic", "gpt-": "openai"}


def spec_for_name(name: str) -> ModelSpec | None:
    """The model that `PROVIDER:MODEL` or a vendor's own model name stands for."""
    provider, _, model = name.partition(":")
    if provider in SIMULATED or (model and provider in VENDORS):
        return ModelSpec(provider=provider, model=model or provider)
    for prefix, vendor in NAME_PREFIXES.items():
        if name.startswith(prefix):
            return ModelSpec(provider=vendor, model=name)
    return None


def pinned(name: str, spec: ModelSpec, keys: Keys) -> ModelSpec:
    """The spec as a plan stores it: its address settled, and typed-in credentials taken out."""
    url = spec.base_url
    if vendor := VENDORS.get(spec.provider):
        url = url or (vendor.url_env and keys.setting(vendor.url_env)) or vendor.base_url
    return replace(
        spec,
        model=spec.model or name,
        base_url=url and keys.lift_url(name, url.rstrip("/")),
        headers={header: keys.lift_header(name, header, value) for header, value in spec.headers.items()},
    )
