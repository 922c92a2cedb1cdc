"""The URLs of one model. All are on the host of its `base_url`."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from yarl import URL

from evalsweep.providers.http.urls import with_path
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.vendors import VENDORS, wire_name

_CALLS = {"chat": "/chat/completions", "responses": "/responses"}


@dataclass(frozen=True)
class Addresses:
    """Where to ask for a reply, a streamed reply, embeddings and the list of models."""

    root: URL  # which the paths of a batch API follow
    call: URL
    stream: URL
    embed: URL | None
    models: URL | None


def addresses(spec: ModelSpec, base: URL) -> Addresses:
    def at(path: str, **query: str) -> URL:
        return with_path(base, path, query)

    vendor = VENDORS[spec.provider]
    written = base.raw_path.rstrip("/")
    root = re.sub(r"/(chat/completions|responses|v1/messages)$", "", written)  # users paste the whole address
    if spec.provider == "bedrock":
        model = f"{root}/model/{quote(spec.model, safe='')}"
        return Addresses(at(root), at(f"{model}/converse"), at(f"{model}/converse-stream"), None, None)
    if spec.provider == "vertex":
        is_claude, name = wire_name(spec) == "messages", quote(spec.model.rpartition("/")[2], safe="@")
        model = f"{root}/publishers/{'anthropic' if is_claude else 'google'}/models/{name}"
        if is_claude:
            return Addresses(at(root), at(f"{model}:rawPredict"), at(f"{model}:streamRawPredict"), None, None)
        if "endpoints/" in spec.model:  # a tuned model
            model = f"{root}/endpoints/{name}"
        stream = at(f"{model}:streamGenerateContent", alt="sse")
        return Addresses(at(root), at(f"{model}:generateContent"), stream, None, None)
    if vendor.wire == "messages":
        root = f"{root.removesuffix('/v1')}/v1"
        return Addresses(
            at(root), at(f"{root}/messages"), at(f"{root}/messages"), None, at(f"{root}/models", limit="1000")
        )
    if vendor.wire == "gemini":
        root = root if re.search(r"/v1(alpha|beta)?$", root) else f"{root}/{spec.api_version or 'v1beta'}"
        model = f"{root}/models/{quote(spec.model.removeprefix('models/'), safe='')}"
        stream, models = at(f"{model}:streamGenerateContent", alt="sse"), at(f"{root}/models", pageSize="1000")
        return Addresses(at(root), at(f"{model}:generateContent"), stream, at(f"{model}:batchEmbedContents"), models)
    if spec.provider == "azure":
        version = base.query.get("api-version") or spec.api_version
        call, embed, query = _azure_paths(spec, root, version)
        # Azure's list holds the models that could be deployed, not the deployments.
        return Addresses(at(root), at(call, **query), at(call, **query), at(embed, **query), None)
    root = root or vendor.root
    url = at(root + _CALLS[spec.api])
    return Addresses(at(root), url, url, at(f"{root}/embeddings"), at(f"{root}/models"))


def _azure_paths(spec: ModelSpec, root: str, version: str | None) -> tuple[str, str, dict[str, str]]:
    endpoint = re.sub(r"/openai(/v1|/deployments/[^/]+)?$", "", root)
    if not version or not version[0].isdigit() or root.endswith("/openai/v1"):
        return f"{endpoint}/openai/v1{_CALLS[spec.api]}", f"{endpoint}/openai/v1/embeddings", {}
    deployment = f"{endpoint}/openai/deployments/{quote(spec.model, safe='')}"
    call = f"{deployment}/chat/completions" if spec.api == "chat" else f"{endpoint}/openai/responses"
    return call, f"{deployment}/embeddings", {"api-version": version}
