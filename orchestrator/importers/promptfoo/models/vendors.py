"""A hosted provider as a model of ours, with the settings that promptfoo sends when none is given written out."""

import re
from dataclasses import dataclass
from typing import Any

from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.models.credentials import ENV, KeyLifter
from evalsweep.orchestrator.importers.promptfoo.suite import Section, is_code, is_file_link
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.records.agents import texts_in
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.credentials import is_credential
from evalsweep.providers.secrets.keys import REFERENCE
from evalsweep.providers.vendors import VENDORS, host_of

_OURS = {"google": "gemini", "palm": "gemini", "azureopenai": "azure", "togetherai": "together"}
_COMPATIBLE = {
    "cerebras": "https://api.cerebras.ai/v1",
    "perplexity": "https://api.perplexity.ai",
    "litellm": "http://localhost:4000",
    "localai": "http://localhost:8080/v1",
}
_ROUTES = ("chat", "messages", "responses", "completion", "embedding", "embeddings", "converse", "gemini")
_NO_MODEL = re.compile(
    r"(assistant|agents?|agents-api|image|video|audio|realtime|live|tts|speech|transcription|moderation|voice|codex"
    r"|codex-(sdk|app-server|desktop)|claude-(agent-sdk|code)|chatkit|foundry-agent|kb|knowledge-base)(:|$)"
)
_CONNECTION = ("apiKey", "apiKeyEnvar", "apiKeyRequired", "apiBaseUrl", "apiHost", "headers", "showThinking", "model")
_NUMBERS = ("temperature", "max_tokens", "max_completion_tokens", "top_p", "presence_penalty", "frequency_penalty")
_CHAT = (
    *_NUMBERS,
    "seed",
    "stop",
    "response_format",
    "tools",
    "tool_choice",
    "reasoning_effort",
    "verbosity",
    "service_tier",
    "user",
    "metadata",
    "store",
)
_RESPONSES = ("temperature", "max_output_tokens", "top_p", "instructions", "reasoning", "tools", "tool_choice")
_MESSAGES = (
    "temperature",
    "max_tokens",
    "top_p",
    "top_k",
    "stop_sequences",
    "thinking",
    "tools",
    "tool_choice",
    "metadata",
)
_GEMINI = (
    "temperature",
    "topP",
    "topK",
    "stopSequences",
    "maxOutputTokens",
    "generationConfig",
    "safetySettings",
    "systemInstruction",
    "tools",
    "toolConfig",
)
_OLLAMA = ("temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty", "num_predict", "tools")
MODEL_SETTINGS = {*_CHAT, *_RESPONSES, *_MESSAGES, *_GEMINI, *_OLLAMA, "passthrough"}
_REASONS = re.compile(r"(^|/|ft:)(o[134]|gpt-[5-9])")
_TAKES_NO_SAMPLING = re.compile(r"claude-([a-z]+-)+([5-9]|4-[78])(?!\d)|claude-mythos")


@dataclass
class Hosted:
    """What a provider's id says."""

    vendor: str  # promptfoo's word
    route: str
    model: str

    @classmethod
    def of(cls, name: str) -> "Hosted":
        vendor, _, rest = name.partition(":")
        if not name:
            raise Unsupported("Its id is empty. If a variable gives it, set that and import again.")
        if _OURS.get(vendor, vendor) not in (*VENDORS, *_COMPATIBLE) or _NO_MODEL.match(rest):
            shown = f"{vendor}:{rest.partition(':')[0]}" if _NO_MODEL.match(rest) else vendor[:40]
            shown = name[:80] if vendor == "file" else shown
            raise Unsupported(
                f"The provider `{shown}` can't be brought over. Wrap it in a Python function or an adapter."
            )
        route, _, model = rest.partition(":")
        return cls(vendor, route, model) if route in _ROUTES else cls(vendor, "", rest)

    @property
    def provider(self) -> str:
        return "openai-compatible" if self.vendor in _COMPATIBLE else _OURS.get(self.vendor, self.vendor)


class HostedModel:
    """Makes the entry of evals.yaml for one provider."""

    def __init__(self, lifter: KeyLifter, hosted: Hosted, config: Section, env: Json, place: Place) -> None:
        self.suite, self.remarks = lifter.suite, lifter.suite.remarks
        self.lifter, self.hosted, self.place = lifter, hosted, place
        self.config, self.env, self.read = config, env, {*_CONNECTION, "passthrough"}
        self.model = hosted.model or self.suite.filled(values.printed(config.get("model")))

    def settings(self) -> Json:
        if not self.model:
            raise Unsupported("It names no model. If a variable gives it, set that and import again.")
        for key in self.config.keys() & {"mcp", "functionToolCallbacks", "functions"}:
            raise Unsupported(f"`{key}` can't be brought over. Give the use case `tools`.", self.config.at(key))
        if self.hosted.route == "completion" and self.hosted.vendor in ("openai", "azure", "azureopenai", "localai"):
            raise Unsupported("The completions API is not supported. Use a chat model.")
        found: Json = {"provider": self.hosted.provider, "model": self.model}
        found |= self._connection()
        if "embed" in self.hosted.route + self.model:
            if VENDORS[self.hosted.provider].wire != "chat":
                raise Unsupported("Embeddings can come only from an OpenAI-compatible service.")
        else:
            params = self._params(found) | self._taken(["passthrough"]).get("passthrough", {})
            found["params"] = {key: value for key, value in params.items() if value is not None}
        self.suite.pass_over(self.config, self.read, "a provider's config")
        return found

    def _setting(self, key: str, *variables: str) -> str:
        """From the config, the suite's `env`, or a variable that is set now and that a run would not read."""
        self.read.add(key)
        given = self.config.get(key) or next(filter(None, map(self.env.get, variables)), "")
        unread = (name for name in variables if name != VENDORS[self.hosted.provider].url_env)
        given = given or next((f"${{{name}}}" for name in unread if self.suite.keys.source_of(name)), "")
        return str(self.lifter.with_references(values.printed(given)))

    def _connection(self) -> Json:
        vendor, prefix = self.hosted.provider, self.hosted.vendor.upper().removesuffix("OPENAI") or "OPENAI"
        url = self._setting("apiBaseUrl", f"{prefix}_API_BASE_URL", f"{prefix}_BASE_URL")
        if host := self._setting("apiHost", f"{prefix}_API_HOST"):
            url = (host if "://" in host else f"https://{host}") + "/v1" * (vendor in ("openai", "mistral"))
        url = url or _COMPATIBLE.get(self.hosted.vendor, "")
        owner = self.hosted.vendor
        self.lifter.place = self.place
        found: Json = {"base_url": self.lifter.lift_url(owner, url) or None}
        headers = self.lifter.with_references(self.config.section("headers"))
        found["headers"] = {
            name: self.lifter.lift_header(owner, name, values.printed(text)) for name, text in headers.items()
        }
        if vendor == "openai" and url and not VENDORS["openai"].owns(host_of(url)):
            found["provider"] = "openai-compatible"  # which sends `max_tokens` under that name, as promptfoo does
        found["api_key_env"] = self._key_name(url)
        if vendor == "azure":
            self.read.add("apiVersion")  # written out, since a run reads no variable in `api_version`
            version = self.suite.filled(values.printed(self.config.get("apiVersion")))
            found["api_version"] = version or "2024-12-01-preview"
        elif vendor == "vertex":
            found |= {"project": self._setting("projectId") or None, "location": self._setting("region") or None}
        elif vendor == "bedrock":
            found["region"] = self._setting("region") or None
        if vendor in ("vertex", "bedrock"):
            self.remarks.change(self.place, "Credentials are not searched for. Set a token, or `api_key_command`.")
        return found

    def _key_name(self, url: str) -> str | None:
        """None where the vendor's usual variable serves, or no key is needed."""
        vendor, ours = self.hosted.vendor, VENDORS[self.hosted.provider].key_envs
        usual = "AZURE_API_KEY" if vendor.startswith("azure") else ours[0] if ours else f"{vendor.upper()}_API_KEY"
        key = str(self.lifter.with_references(values.printed(self.config.get("apiKey"))))
        is_local = host_of(url) in ("localhost", "127.0.0.1", "::1", "0.0.0.0", "host.docker.internal")
        if reference := REFERENCE.fullmatch(key) or re.fullmatch(r"(?:\$|env:)?([A-Z]+(?:_[A-Z\d]+)+)", key):
            return reference[1]
        if key and is_local and not is_credential("key", key):
            self.remarks.change(
                self.config.at("apiKey"), "Its `apiKey` is not copied. If the server checks it, set `api_key_env`."
            )
            return None
        if key:
            name = self.lifter.variable_for(key, usual, self.config.at("apiKey"))
            return None if name in ours and not url else name
        if name := self._setting("apiKeyEnvar"):
            return (
                self.lifter.variable_for(name, usual, self.place)
                if is_credential("key", name) and not name.isupper()
                else name
            )
        is_optional = self.config.get("apiKeyRequired") is False or vendor in (
            "ollama",
            "litellm",
            "localai",
            "vertex",
            "bedrock",
        )
        return usual if (url or usual not in ours) and not is_optional else None

    def _taken(self, keys: Any) -> Json:
        self.read.update(keys)
        found = {key: self.config[key] for key in keys if self.config.get(key) is not None}
        for key, value in found.items():
            if any(is_file_link(text) and is_code(text) for text in texts_in(value)):
                raise Unsupported(f"`{key}` comes from code, which is not run. Write it out.", self.config.at(key))
            loaded = self.suite.loaded(value)
            templates = [text for text in texts_in(loaded) if "{{" in text]
            if key == "passthrough":
                templates = list(filter(ENV.search, templates))
            elif any(nunjucks.names_in(text) - {"env"} for text in templates):
                raise Unsupported(
                    f"`{key}` is filled in for each test, but a model has one value.", self.config.at(key)
                )
            found[key] = nunjucks.render_all(loaded, {}, self.suite.getenv) if templates else loaded
            if key in ("passthrough", "extra_body", "reasoning", "response_format") and not isinstance(
                found[key], dict
            ):
                raise Unsupported(f"`{key}` must be a mapping.", self.config.at(key))
            if key in _NUMBERS and isinstance(found[key], str):
                raise Unsupported(f"`{key}` must be a number.", self.config.at(key))
        return dict(self.lifter.lift_data(self.hosted.vendor, "", found))

    def _defaults(self, cap: str = "max_tokens") -> Json:
        self.read.add("omitDefaults")
        prefix = "ANTHROPIC" if self.hosted.provider == "anthropic" else "OPENAI"
        names = {"temperature": f"{prefix}_TEMPERATURE", cap: f"{prefix}_MAX_TOKENS"}
        given = {key: self.env.get(name, self.suite.keys.setting(name)) for key, name in names.items()}
        usual = {} if self.config.get("omitDefaults") else {"temperature": 0, cap: 1024}
        return usual | {
            key: values.number(values.to_number(value)) for key, value in given.items() if value is not None
        }

    def _params(self, found: Json) -> Json:
        vendor = self.hosted.provider
        if vendor == "anthropic" or (vendor == "vertex" and "claude" in self.model):
            return self._for_claude()
        if vendor in ("gemini", "vertex"):
            params = self._taken(_GEMINI)
            if re.search("temperature|topP|topK", values.stringified(params)):
                what = (
                    "Its sampling settings are sent. "
                    "promptfoo drops them for the newest Gemini models and their aliases."
                )
                self.remarks.change(self.place, what)
            if schema := self._taken(["responseSchema"]).get("responseSchema"):
                schema = self.suite.yaml(schema, self.place) if isinstance(schema, str) else schema
                params |= {"responseSchema": schema, "responseMimeType": "application/json"}
            if isinstance(text := params.get("systemInstruction"), str):
                params["systemInstruction"] = {"parts": [{"text": text}]}
            return params
        if vendor == "ollama":
            self.remarks.change(self.place, "Ollama is asked through its OpenAI-style chat API, and not its own.")
            return {"max_tokens" if key == "num_predict" else key: value for key, value in self._taken(_OLLAMA).items()}
        if vendor == "bedrock":
            self.remarks.change(self.place, "Bedrock is asked through its Converse API.")
            return self._defaults() | self._taken(("temperature", "max_tokens", "top_p", "stop"))
        is_new = vendor == "openai" and not self.hosted.route and re.match(r"gpt-(5\.[6-9]|[6-9])", self.model)
        if self.hosted.route == "responses" or is_new:
            found["api"] = "responses"
            self.remarks.change(self.place, "The Responses API is asked not to store the replies.")
            return self._for_responses()
        return self._for_chat()

    def _without_sampling(self, params: Json, *keys: str) -> Json:
        for key in {*keys} & self.config.keys():
            self.remarks.change(
                self.config.at(key), f"`{key}` is left out, as promptfoo does not send it to this model."
            )
        return {key: value for key, value in params.items() if key not in keys}

    def _for_chat(self) -> Json:
        vendor = self.hosted.vendor
        if vendor == "mistral":
            return {"top_p": 1, "max_tokens": 1024} | self._taken((*_CHAT, "random_seed", "safe_prompt"))
        passes_all_on = vendor in ("togetherai", "cerebras")
        params = self._defaults() | self._taken(
            [*_CHAT, *(key for key in self.config if passes_all_on and key not in self.read)]
        )
        if self.hosted.provider == "azure":
            params = {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0} | params
        elif vendor not in ("openai", "openrouter"):
            self.remarks.change(
                self.place, "Its `params` are sent as written. promptfoo drops some for a model that reasons."
            )
            return params
        if _REASONS.search(self.model):
            return self._without_sampling(params, "temperature", "max_tokens")
        unsent = ["max_completion_tokens", "verbosity", *["reasoning_effort"] * ("gpt-oss" not in self.model)]
        return self._without_sampling(
            params, *unsent, *["temperature", "top_p"] * bool(_TAKES_NO_SAMPLING.search(self.model))
        )

    def _for_responses(self) -> Json:
        reasons = _REASONS.search(self.model)
        params = ({} if reasons else self._defaults("max_output_tokens")) | self._taken(_RESPONSES)
        given = self._taken(("reasoning_effort", "response_format", "verbosity"))
        if "reasoning_effort" in given:
            params["reasoning"] = {"effort": given["reasoning_effort"]} | params.get("reasoning", {})
        if isinstance(form := given.get("response_format"), dict):
            inner = form.get("json_schema") or {key: value for key, value in form.items() if key != "type"}
            named = {"name": "response_schema", "strict": True} if form.get("type") == "json_schema" else {}
            params["text"] = {"format": {"type": form.get("type"), **named, **inner}}
        if "verbosity" in given:
            params["text"] = params.get("text", {}) | {"verbosity": given["verbosity"]}
        return self._without_sampling(params, "temperature") if reasons else params

    def _for_claude(self) -> Json:
        params = self._defaults() | self._taken(_MESSAGES) | self._taken(["extra_body"]).get("extra_body", {})
        thinking = params.get("thinking")
        if isinstance(thinking, dict) and thinking.get("type") != "disabled":
            params["max_tokens"] = self.config.get("max_tokens") or 2048
            if params["max_tokens"] <= (budget := thinking.get("budget_tokens") or 0):
                params["max_tokens"] = budget + 1024
            params = self._without_sampling(params, "temperature", "top_k")
        if _TAKES_NO_SAMPLING.search(self.model):
            return self._without_sampling(params, "temperature", "top_p", "top_k")
        return self._without_sampling(params, "temperature") if "top_p" in params else params
