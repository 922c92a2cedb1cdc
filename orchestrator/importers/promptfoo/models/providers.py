"""A suite's providers as models: a vendor's, an adapter, or the suite's own code behind an adapter file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import as_yaml, slug, unused
from evalsweep.orchestrator.importers.promptfoo import values
from evalsweep.orchestrator.importers.promptfoo.code import CodeWriter, Inline
from evalsweep.orchestrator.importers.promptfoo.models import agents, http
from evalsweep.orchestrator.importers.promptfoo.models.vendors import Hosted, HostedModel
from evalsweep.orchestrator.importers.promptfoo.prompts import SentPrompt
from evalsweep.orchestrator.importers.promptfoo.suite import DATA, CodeFile, Section, SuiteFiles, is_file_link
from evalsweep.orchestrator.importers.promptfoo.tests import SuiteTest
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.workspace import adapters
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.credentials import is_credential
from evalsweep.providers.secrets.keys import REFERENCE

_KEYS = ("id", "label", "config", "transform", "prompts", "env", "delay")
_OWN_CODE = re.compile(r"((file://|python:).*|[^:]*)\.(py|[cm]?[jt]s)(:[\w.$]+)?")
_WORD = re.compile(r"""[^\s"']+|"([^"]*)"|'([^']*)'""")


@dataclass(eq=False)
class SuiteProvider:
    """One provider, as its config has it."""

    given: Section
    id: str
    kind: str  # echo, recorded, http, exec, code, or our name for a vendor

    @property
    def label(self) -> str:
        return values.printed(self.given.get("label"))

    @property
    def about(self) -> Json:
        """What a prompt's function is told of it. An address may hold a key."""
        return {"id": "http" if self.kind == "http" else self.id, "label": self.label}

    @property
    def takes(self) -> str:
        """As `PromptWriter` knows it."""
        return "text" if self.kind in ("echo", "recorded", "http", "exec", "code") else self.kind


def providers_in(suite: SuiteFiles, item: Any, place: Place) -> Iterator[SuiteProvider]:
    if is_file_link(item) and item.endswith(DATA):
        for path in suite.paths(item):
            for inner, at in suite.items(Section(Place(suite.name_of(path)), {"": suite.data(path)}), ""):
                if isinstance(inner, str):
                    raise Unsupported("A provider in a file must be a mapping with an `id`.", at)
                yield from providers_in(suite, inner, at)
        return
    given = item if isinstance(item, Section) else Section(place, {"id": item})
    if "id" not in given and len(given) == 1 and isinstance(inner := next(iter(given.values())), dict | None):
        (key,) = given
        given = Section(place, {"label": (inner or {}).get("id")}) | given.section(key) | {"id": key}
    if not isinstance(name := given.get("id"), str):
        raise Unsupported("A provider must be a text, or a mapping with an `id`.")
    suite.pass_over(given, _KEYS, "a provider")
    if re.match(r"https?(:|$)", name) or (name.startswith("{{") and "body" in given.section("config")):
        yield SuiteProvider(given, name, "http")
        return
    name = suite.filled(name).strip()
    if name == "echo" or name.startswith("exec:"):
        yield SuiteProvider(given, name, name[:4])
    elif _OWN_CODE.fullmatch(name) or agents.ID.fullmatch(name):
        yield SuiteProvider(given, name, "code")
    else:
        yield SuiteProvider(given, name, Hosted.of(name).provider)


@dataclass
class Replies:
    """Where promptfoo's output is not simply the reply's text, by the models' names."""

    as_json: list[str] = field(default_factory=list)  # parsed, under a schema
    as_tool_calls: Json = field(default_factory=dict)  # with each one's tools
    whole: bool = False  # an HTTP service's whole response
    fields: bool = False  # a field of it, which may be data
    returned: bool = False  # what code returns, which may be data; its text is already promptfoo's
    transforms: list[str] = field(default_factory=list)  # the providers' own, as FILE:NAME


class ModelWriter:
    """Adds providers to the draft as models. `requests` makes those of the adapters."""

    def __init__(self, code: CodeWriter, requests: http.RequestWriter, listed: Sequence[SuiteProvider]) -> None:
        self.suite, self.remarks, self.draft, self.code = code.suite, code.remarks, code.draft, code
        self.lifter, self.requests, self.replies = requests.lifter, requests, Replies()
        self.has_costs = False  # an assertion reads the cost, which our own `echo` does not state
        self.listed = listed  # the config's `providers`
        self._graders: dict[str, str] = {}

    def add(self, provider: SuiteProvider, overrides: Section, limits: Json) -> str:
        """`overrides` are the settings that every test or prompt gives."""
        given, config = provider.given, provider.given.section("config")
        if provider.takes != "text":
            config |= overrides
        elif overrides:
            self.remarks.change(
                overrides.place, "The model settings of tests and prompts reach only a vendor's provider."
            )
        if given.get("delay"):
            self.remarks.change(given.at("delay"), "`delay` is left out, as the pace is learned. `rpm` sets a ceiling.")
        step = given.get("transform") and transform_code(self.suite, given["transform"], given.at("transform"))
        name, settings = self._model(provider, config)
        name = self.draft.add_model(name, settings | limits)
        self._note_replies(provider, name, settings, config)
        if step:
            self.replies.transforms.append(self.code.add("checks", name, "transform", step, given.place, only=name))
        return name

    def configured(self, item: Any) -> Any:
        """A grader's name stands for the suite's provider with that id, or else label, if there is one."""
        named = {one.label: one for one in reversed(self.listed)} | {one.id: one for one in self.listed}
        if not (item and isinstance(item, str) and item in named):
            return item
        return named[item].given | {"transform": None}  # which promptfoo applies only to what is tested

    def grader(self, item: Any, place: Place, role: str = "judge") -> str:
        if (key := values.stringified([item, role])) not in self._graders:
            provider = next(providers_in(self.suite, item, place), None)
            if not provider or provider.given.get("transform"):
                raise Unsupported("A grader must be one provider, with no `transform`.", place)
            name, settings = self._model(provider, provider.given.section("config"), is_grader=True)
            self._graders[key] = self.draft.add_model(f"{role}-{name}", settings)
        return self._graders[key]

    def _model(self, provider: SuiteProvider, config: Section, is_grader: bool = False) -> tuple[str, Json]:
        label, place = provider.label, provider.given.place
        label = label if re.fullmatch(r"\w[\w./@+-]*", label) else slug(label)
        if provider.kind == "echo":
            if not (is_grader or self.has_costs or any(prompt.is_chat for prompt in self.requests.prompts)):
                return label or "echo", {"provider": "echo"}
            function = self.code.add("models", "model", "echo", None, place)
            return label or f"{self.draft.name}-echo", {"provider": "python", "function": function}
        if provider.kind == "recorded":
            function = self.code.add("models", "output", "recorded", None, place)
            return f"{self.draft.name}-recorded", {"provider": "python", "function": function}
        if provider.kind == "http":
            return label or "http", self._adapter(label or "http", provider, config, is_grader)
        if provider.takes == "text":
            return self._own_code(label, provider, config)
        env = self.suite.env | provider.given.section("env")
        model = HostedModel(self.lifter, Hosted.of(provider.id), config, env, place)
        settings = model.settings()
        return label or re.sub(r"[\s,]+", "-", model.model), settings

    def _own_code(self, label: str, provider: SuiteProvider, config: Section) -> tuple[str, Json]:
        place, settings = provider.given.place, dict[str, Any](concurrency=4)  # as promptfoo has it
        if provider.given.get("env"):
            self.remarks.change(
                provider.given.at("env"), "A provider's `env` is not copied. Set its variables in .env."
            )
        if provider.kind == "exec":
            words = [found[1] or found[2] or found[0] for found in _WORD.finditer(provider.id.removeprefix("exec:"))]
            if any(is_credential(flag, word) for flag, word in pairwise(re.split(r"[\s=]+", provider.id))):
                raise Unsupported("Its command holds a key, and no key is copied. Read it from the environment.")
            if not words:
                raise Unsupported("It names no command.")
            name, language = label or slug(re.sub(r".*/|\.\w+$", "", words[:2][-1])) or "command", "python"
            self.code.reads_test = True
            function = self.code.add("models", name, "command", None, place, words=words, id=provider.id)
        else:
            if agents.ID.fullmatch(provider.id):
                agents.check(self.suite, config)
                code, label = CodeFile(self.code.copy("promptfoo_agent.cjs"), None), label or "agent"
            else:
                code = self.suite.function(re.sub(r"^python:", "", provider.id))
            name, language = label or slug(code.path.stem) or "app", code.language
            options = {"id": provider.id} | (
                {"label": provider.label} if language == "javascript" and provider.label else {}
            )
            function = self.code.add("models", name, "provider", code, place, **options)
            if language == "python":
                config, settings["python"] = self.suite.loaded(config), self._interpreter(config)
        if written := REFERENCE.search(values.stringified(config)):
            self.remarks.change(config.place, f"{written[0]} is read from the environment, not passed as text.")
        self.lifter.place = config.place
        lifted = self.lifter.lift_data(name, "", self.lifter.with_references(config))
        params = values.parsed(REFERENCE.sub(r"{{ env.\1 }}", values.stringified(lifted)))  # which the adapter fills in
        return name, {"provider": language, "function": function, "params": params, **settings}

    def _interpreter(self, config: Section) -> str | None:
        given = self.suite.filled(
            values.printed(config.get("pythonExecutable") or self.suite.env.get("PROMPTFOO_PYTHON"))
        )
        return self.code.from_workspace(given) if "/" in given else given or None

    def _adapter(self, name: str, provider: SuiteProvider, config: Section, is_grader: bool) -> Json:
        requests, place = self.requests, provider.given.place
        if is_grader:  # which is sent messages, and no test's variables
            requests = http.RequestWriter(self.lifter, [SuiteTest("", config, [], [])], [SentPrompt([""], True)])
        request = requests.request(name, provider.id, config)
        if is_grader and requests.tests[0].extra:
            raise Unsupported("A grader's request can only have `{{ prompt }}` as a whole value.")
        file = unused(slug(f"{self.draft.name}-{name}", 80), {Path(path).stem for path in self.draft.files})
        parser = values.printed(config.get("transformResponse") or config.get("responseParser")).strip()
        selector, metadata = http.selector_for(parser or "json"), f"adapter: '{file}'"
        if selector:
            metadata = f"output_type: type({selector})" + ", is_response: `true`" * bool(parser)
            self.replies.whole |= selector == "@" and not is_grader
            self.replies.fields |= not is_grader
        elif parser == "text":
            self.remarks.change(config.place, "If the response is JSON, its text is scored with other spacing.")
        elif is_grader:
            raise Unsupported("A grader's `transformResponse` can only pick a field.")
        else:
            code = http.parser_code(self.suite, parser, config.place)
            self.replies.transforms.append(self.code.add("checks", name, "response", code, place, adapter=file))
        output = {"text": selector or "@", "metadata": f"{{{metadata}}}"}
        try:
            adapters.parse(text := as_yaml({"pipeline": [{"request": request}], "output": output}), "", self.suite.keys)
        except EvalsError as error:
            raise Unsupported(f"It makes no valid adapter: {error}") from None
        self.draft.files[f"adapters/{file}.yaml"] = text
        self.remarks.change(place, "An HTTP error is retried or is an error. promptfoo scores its body.")
        return {"provider": "adapter", "adapter": file}

    def _note_replies(self, provider: SuiteProvider, name: str, settings: Json, config: Section) -> None:
        params, place = settings.get("params", {}), provider.given.place
        self.replies.returned |= provider.kind in ("code", "recorded")
        if provider.takes == "text":
            return
        if '"json_schema"' in values.stringified([params.get("response_format"), params.get("text")]):
            self.replies.as_json.append(name)
        if params.get("tools"):
            self.replies.as_tool_calls[name] = params["tools"]
            self.remarks.change(place, "Tool calls are scored in the form of OpenAI's chat API, without their ids.")
        may_reason = "thinking" in params or provider.kind not in ("openai", "anthropic", "azure", "gemini", "vertex")
        if config.get("showThinking") is not False and (may_reason or settings["provider"] == "openai-compatible"):
            self.remarks.change(
                place, "If the model reasons, only its answer is scored. promptfoo scores both together."
            )


def transform_code(suite: SuiteFiles, given: Any, place: Place, of: str = "output") -> CodeFile | Inline:
    """A transform of one line is an expression."""
    if not isinstance(given, str):
        raise Unsupported("A transform must be JavaScript, or name a file.", place)
    if is_file_link(given) and not suite.code(given):
        raise Unsupported("A transform's file must be Python or JavaScript.", place)
    body = given.rstrip() if "\n" in given else f"return {given}"
    return suite.code(given) or Inline("javascript", f"{of}, context", body, place)


def chosen_by(references: Any, names: Sequence[str]) -> bool:
    """Whether a test's or a provider's list of prompts or providers takes the one that has these names."""
    listed = values.listed(references)
    patterns = (
        re.escape(str(one).removesuffix("*")) + (".*" if str(one).endswith("*") else "(:.*)?") for one in listed
    )
    return references is None or any(re.fullmatch(pattern, name, re.DOTALL) for pattern in patterns for name in names)
