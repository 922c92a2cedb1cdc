"""The services that `provider` can name. One that speaks a known wire format is a row here."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from evalsweep.providers.records import CALLABLE, ModelSpec
from evalsweep.providers.secrets.keys import REFERENCE, Keys


@dataclass(frozen=True)
class Vendor:
    """A service's defaults: its API format, its address and where its key is found."""

    wire: str = "chat"
    base_url: str | None = None
    url_env: str | None = None
    root: str = ""  # the API's path, for an address that is given without one
    domains: tuple[str, ...] = ()  # the vendor's own; none for a server that users run themselves
    hosts: str | None = None  # a regex for a cloud's, which shares its domain with its customers
    priced_hosts: str | None = None  # a regex for those at which the list price holds; by default that of `base_url`
    key_envs: tuple[str, ...] = ()
    key_header: str | None = None  # None sends a bearer token
    cap_param: str | None = None  # None sends the cap under the name that the user wrote
    prices: str | None = None  # its id in genai-prices
    states_cost: bool = False  # in USD, as `usage.cost`
    daily_requests: bool = False  # its headers count requests by the day
    stream_options: bool = True  # false where they are refused, and a stream has its usage unasked

    @property
    def is_hosted(self) -> bool:
        return bool(self.domains or self.hosts)

    def has_list_prices_at(self, host: str) -> bool:
        return bool(re.fullmatch(self.priced_hosts, host)) if self.priced_hosts else host == host_of(self.base_url)

    def owns(self, host: str) -> bool:
        if self.hosts:
            return bool(re.fullmatch(self.hosts, host))
        return any(f".{host}".endswith(f".{domain}") for domain in self.domains)


AWS_KEY_ID = "AWS_ACCESS_KEY_ID"  # where this is a model's key, its requests are signed
VENDORS = {
    "openai": Vendor(
        base_url="https://api.openai.com/v1",
        url_env="OPENAI_BASE_URL",
        domains=("openai.com",),
        key_envs=("OPENAI_API_KEY",),
        cap_param="max_completion_tokens",
        prices="openai",
    ),
    "anthropic": Vendor(
        wire="messages",
        base_url="https://api.anthropic.com",
        url_env="ANTHROPIC_BASE_URL",
        domains=("anthropic.com",),
        key_envs=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        prices="anthropic",
    ),
    "vertex": Vendor(  # before Gemini, whose domain it is in
        wire="gemini",
        url_env="GOOGLE_VERTEX_BASE_URL",
        hosts=r"([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com",
        priced_hosts=r"aiplatform\.googleapis\.com",  # a region may cost more
        key_envs=("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_API_KEY"),
        key_header="x-goog-api-key",
        prices="google",
    ),
    "bedrock": Vendor(
        wire="converse",
        url_env="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        hosts=r"(vpce-[a-z0-9-]+\.)?bedrock-runtime(-fips)?\.([a-z]+(-[a-z]+)+-\d+)(\.vpce)?\.amazonaws\.com",
        priced_hosts=r"bedrock-runtime\.us-(east-[12]|west-2)\.amazonaws\.com",
        key_envs=("AWS_BEARER_TOKEN_BEDROCK", AWS_KEY_ID),
        prices="aws",
    ),
    "gemini": Vendor(
        wire="gemini",
        base_url="https://generativelanguage.googleapis.com",
        url_env="GOOGLE_GEMINI_BASE_URL",
        domains=("googleapis.com",),
        key_envs=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        key_header="x-goog-api-key",
        prices="google",
    ),
    "azure": Vendor(  # no prices: a deployment's name tells neither its model nor its region
        url_env="AZURE_OPENAI_ENDPOINT",
        domains=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com", "openai.azure.us"),
        key_envs=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        cap_param="max_completion_tokens",
    ),
    "openrouter": Vendor(
        base_url="https://openrouter.ai/api/v1",
        url_env="OPENROUTER_BASE_URL",
        root="/api/v1",
        domains=("openrouter.ai",),
        key_envs=("OPENROUTER_API_KEY",),
        cap_param="max_tokens",
        prices="openrouter",
        states_cost=True,
    ),
    "groq": Vendor(
        base_url="https://api.groq.com/openai/v1",
        url_env="GROQ_BASE_URL",
        root="/openai/v1",
        domains=("groq.com",),
        key_envs=("GROQ_API_KEY",),
        prices="groq",
        daily_requests=True,
    ),
    "deepseek": Vendor(
        base_url="https://api.deepseek.com",
        url_env="DEEPSEEK_BASE_URL",
        domains=("deepseek.com",),
        key_envs=("DEEPSEEK_API_KEY",),
        cap_param="max_tokens",
        prices="deepseek",
    ),
    "mistral": Vendor(
        base_url="https://api.mistral.ai/v1",
        url_env="MISTRAL_BASE_URL",
        root="/v1",
        domains=("mistral.ai",),
        key_envs=("MISTRAL_API_KEY",),
        cap_param="max_tokens",
        prices="mistral",
        stream_options=False,
    ),
    "xai": Vendor(
        base_url="https://api.x.ai/v1",
        url_env="XAI_BASE_URL",
        root="/v1",
        domains=("x.ai",),
        key_envs=("XAI_API_KEY",),
        cap_param="max_completion_tokens",
        prices="x-ai",
    ),
    "together": Vendor(
        base_url="https://api.together.xyz/v1",
        url_env="TOGETHER_BASE_URL",
        root="/v1",
        domains=("together.xyz", "together.ai"),
        priced_hosts=r"api\.together\.(xyz|ai)",
        key_envs=("TOGETHER_API_KEY",),
        cap_param="max_tokens",
        prices="together",
    ),
    "fireworks": Vendor(
        base_url="https://api.fireworks.ai/inference/v1",
        url_env="FIREWORKS_BASE_URL",
        root="/inference/v1",
        domains=("fireworks.ai",),
        key_envs=("FIREWORKS_API_KEY",),
        cap_param="max_tokens",
        prices="fireworks",
    ),
    "ollama": Vendor(
        base_url="http://localhost:11434/v1",
        url_env="OLLAMA_BASE_URL",
        root="/v1",
        key_envs=("OLLAMA_API_KEY",),
        cap_param="max_tokens",  # it ignores the newer name without a word
    ),
    "vllm": Vendor(
        base_url="http://localhost:8000/v1", url_env="VLLM_BASE_URL", root="/v1", key_envs=("VLLM_API_KEY",)
    ),
    "llamacpp": Vendor(
        base_url="http://localhost:9931/v1",
        url_env="LLAMACPP_BASE_URL",
        root="/v1",
        key_envs=("LLAMA_API_KEY",),
        cap_param="max_tokens",
    ),
    "openai-compatible": Vendor(url_env="OPENAI_BASE_URL"),
}
SIMULATED = ("echo", "mock")
# The user's own code or service, which can change behind one name.
APPS = ("python", "javascript", "exec", "adapter", CALLABLE)
PROVIDERS = tuple(name for name in (*VENDORS, *APPS, *SIMULATED) if name != CALLABLE)  # those that a file can name
_PLAIN_NAME = re.compile(r"[a-z0-9-]+")  # what may become part of a host's name
NAME_PATTERNS = {r"claude-": "anthropic", r"gpt-|o\d(-|$)|text-embedding-(3|ada)-": "openai", r"gemini-": "gemini"}


def spec_for_name(name: str) -> ModelSpec | None:
    """The model that `PROVIDER:MODEL` or a vendor's own model name stands for."""
    provider, _, model = name.partition(":")
    if provider in SIMULATED or (model and provider in VENDORS):
        return ModelSpec(provider=provider, model=model or provider)
    for pattern, vendor in NAME_PATTERNS.items():
        if re.match(pattern, name):
            return ModelSpec(provider=vendor, model=name)
    return None


def wire_name(spec: ModelSpec) -> str | None:
    if not (vendor := VENDORS.get(spec.provider)):
        return None
    if spec.provider == "vertex" and spec.model.rpartition("/")[2].startswith("claude"):
        return "messages"
    return spec.api if vendor.wire == "chat" else vendor.wire


def host_of(url: str | None) -> str:
    try:
        return urlsplit(url or "").hostname or ""
    except ValueError:
        return ""


@lru_cache
def vendor_at(host: str) -> Vendor | None:
    return next((vendor for vendor in VENDORS.values() if vendor.owns(host)), None)


def vendor_of(spec: ModelSpec) -> Vendor:
    """Whose service it is: `openai-compatible` may point at a vendor that has a row."""
    return vendor_at(host_of(spec.base_url)) or VENDORS[spec.provider]


def key_name_for(spec: ModelSpec, host: str, keys: Keys) -> str | None:
    """The variable that holds the key to send to `host`. Unless the model names it, a vendor's key goes only to the
    vendor, to the address in the vendor's own variable, or to this machine."""
    vendor = VENDORS[spec.provider]
    if spec.api_key_env or spec.api_key_command or not vendor.key_envs:
        return spec.api_key_env
    takes_no_key = spec.provider == "vertex" and wire_name(spec) == "messages"  # Claude there needs a token
    names = vendor.key_envs[:-1] if takes_no_key else vendor.key_envs
    found = next(filter(keys.get, names), None)
    if vendor.owns(host):
        return found or names[-1]  # only there is one sure to be needed
    paired = vendor.url_env and host == host_of(keys.setting(vendor.url_env))
    self_hosted = not vendor.is_hosted and not vendor_at(host)
    return found if paired or self_hosted or host in ("localhost", "127.0.0.1", "::1") else None


def pinned(name: str, spec: ModelSpec, keys: Keys) -> ModelSpec:
    """The spec as a plan stores it: its address settled, and typed-in credentials taken out."""
    url, version = spec.base_url, spec.api_version
    if vendor := VENDORS.get(spec.provider):
        url = url or (vendor.url_env and keys.setting(vendor.url_env))
        url = url or (_ollama_host(keys) if spec.provider == "ollama" else None) or vendor.base_url
    if spec.provider == "azure":
        version = version or keys.setting("OPENAI_API_VERSION")
    elif spec.provider == "bedrock":
        in_url = re.fullmatch(VENDORS["bedrock"].hosts or "", host_of(url))
        region = _place(spec.region or (in_url and in_url[3]), keys, "AWS_REGION", "AWS_DEFAULT_REGION")
        url = url or (
            f"https://bedrock-runtime.{region}.amazonaws.com" if _PLAIN_NAME.fullmatch(region or "") else None
        )
        spec = replace(spec, region=region)
    elif spec.provider == "vertex":
        url, spec = _vertex_url(spec, url, keys), replace(spec, project=None, location=None)
    return replace(
        spec,
        model=spec.model or name,
        base_url=url and keys.lift_url(name, url.strip().rstrip("/")),
        api_version=version,
        headers={header: keys.lift_header(name, header, value) for header, value in spec.headers.items()},
    )


def _place(given: str | None, keys: Keys, *variables: str) -> str | None:
    """A cloud's region, project or location."""
    if given:
        given = REFERENCE.sub(lambda reference: keys.setting(reference[1]) or reference[0], given)
    return given or next(filter(None, map(keys.setting, variables)), None)


def _vertex_url(spec: ModelSpec, url: str | None, keys: Keys) -> str | None:
    """Up to the publisher. With no project it is Vertex's express mode, which takes an API key."""
    project = _place(spec.project, keys, "GOOGLE_CLOUD_PROJECT")
    location = _place(spec.location, keys, "GOOGLE_CLOUD_LOCATION") or "global"
    if not _PLAIN_NAME.fullmatch(location):
        return None
    host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(location)
    root, mark, query = (url or f"https://{host or f'{location}-aiplatform'}.googleapis.com").strip().partition("?")
    root = root.rstrip("/")
    if "/projects/" not in root:
        version = spec.api_version if re.fullmatch(r"v1(beta1)?", spec.api_version or "") else "v1"
        root = root if re.search(r"/v1(beta1)?$", root) else f"{root}/{version}"
        root += f"/projects/{quote(project, safe=':${}')}/locations/{location}" if project else ""
    return root + mark + query


def _ollama_host(keys: Keys) -> str | None:
    """Ollama's own variable may leave out the scheme and the port, and may be an address to listen on."""
    host = (keys.setting("OLLAMA_HOST") or "").rstrip("/")
    host = re.sub(r"(?<![\d.])0\.0\.0\.0\b|^(?=:\d)", "127.0.0.1", host)
    if not host or "://" in host:
        return host or None
    return f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
