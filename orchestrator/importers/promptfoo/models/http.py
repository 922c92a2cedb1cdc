"""An `http` provider as an adapter. Each text of its request is tried on every test, as a prompt is."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.code import Inline
from evalsweep.orchestrator.importers.promptfoo.models.credentials import KeyLifter
from evalsweep.orchestrator.importers.promptfoo.prompts import SentPrompt
from evalsweep.orchestrator.importers.promptfoo.suite import CodeFile, Section, SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.templating import add_column, is_plain
from evalsweep.orchestrator.importers.promptfoo.tests import SuiteTest, column_of, mark
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.providers.records import Json

_KEYS = ("url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "auth")
_REFUSED = ("request", "transformRequest", "signatureAuth", "session", "sessionParser", "multipart", "tls", "tools")
_STEP = re.compile(r"""\??\.(?!length\b)([A-Za-z_]\w*)|(?:\?\.)?\[(?:(\d+)|["']([^"'\\]*)["'])\]""", re.ASCII)
_PROMPT_OR_MESSAGES = "{{ (length(messages) > `1` && messages) || prompt }}"


def selector_for(parser: str) -> str | None:
    """The JMESPath for a `transformResponse` that only picks a field."""
    path = re.sub(r"^\(?json\)?\s*=>\s*", "", parser.strip())
    if not path.startswith("json") or _STEP.sub("", path[4:]):
        return None
    steps = (f"[{index}]" if index else f".{name or json.dumps(key)}" for name, index, key in _STEP.findall(path[4:]))
    return "".join(steps).removeprefix(".") or "@"


def parser_code(suite: SuiteFiles, parser: str, place: Place) -> CodeFile | Inline:
    """Any other `transformResponse`: an expression, a function or a file."""
    is_function = re.match(r"\(.*?\)\s*=>|function\s*\(.*?\)", parser)
    body = f"return ({parser}){'(json, text, context)' * bool(is_function)};"
    code = suite.code(parser) or Inline("javascript", "json, text, context", body, place)
    if code.language != "javascript":
        raise Unsupported("`transformResponse` must be JavaScript.")
    what = (
        "Results keep the whole response. `transformResponse` runs when it is scored, with no status or headers. "
        "Only JavaScript gets its `metadata`."
    )
    suite.remarks.change(place, what)
    return code


def _nested(value: Any) -> Any:
    """In a JSON body, promptfoo sends a text that is a JSON list or object as that data."""
    if isinstance(value, dict):
        return {key: _nested(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_nested, value))
    return data if isinstance(value, str) and isinstance(data := values.parsed(value), list | dict) else value


class RequestWriter:
    """Makes the `request` of one provider's adapter."""

    def __init__(self, lifter: KeyLifter, tests: Sequence[SuiteTest], prompts: Sequence[SentPrompt]) -> None:
        self.suite, self.remarks = lifter.suite, lifter.suite.remarks
        self.lifter, self.tests, self.prompts = lifter, tests, prompts

    def request(self, name: str, url: str, config: Section) -> Json:
        for key in config.keys() & _REFUSED:
            raise Unsupported(
                f"`{key}` can't be brought over. Write the adapter, with `evals adapter create`.", config.at(key)
            )
        self.suite.pass_over(config, _KEYS, "an http provider")
        self.lifter.place = self._place = config.place
        lifter, given = self.lifter, self.lifter.with_references({"url": url} | config)
        headers = {key: values.printed(text) for key, text in config.section("headers").items()}
        headers = {key: lifter.lift_header(name, key, lifter.with_references(text)) for key, text in headers.items()}
        if config.get("auth"):
            header, scheme, key = _auth(config.section("auth"))
            headers[header] = scheme + lifter.lift(name, header, lifter.with_references(key))
        query = {
            key: values.printed(text) for key, text in lifter.with_references(config.section("queryParams")).items()
        }
        found = {
            "url": self._text(lifter.lift_url(name, values.printed(given["url"])), "url"),
            "method": values.printed(given.get("method") or "GET").upper(),
            "headers": {key: self._text(text, key) for key, text in headers.items()},
            "query": {key: self._text(lifter.lift_header(name, key, text), key) for key, text in query.items()},
        }
        kind = next((text for key, text in headers.items() if key.lower() == "content-type"), "")
        if found["method"] != "GET" and (body := self.suite.loaded(config.get("body"))) is not None:
            if re.search(r"\$\{\w+\}", values.stringified(body)):
                self.remarks.change(
                    config.at("body"), "Its `${NAME}` is read from the environment. promptfoo sends it as written."
                )
            found |= self._body(name, lifter.with_references(body), kind)
        return {key: value for key, value in found.items() if value or key == "json"}

    def _body(self, name: str, body: Any, kind: str) -> Json:
        if isinstance(body, str) and "json" not in kind:
            if "urlencoded" not in (kind or "urlencoded") or not re.fullmatch(
                r"[\w.-]+=[^&]*(&[\w.-]+=[^&]*)*", body.strip()
            ):
                raise Unsupported("Only a body of JSON, or a form, can be brought over. Set its Content-Type.")
            self.remarks.change(self._place, "A form's values are percent-encoded. promptfoo sends them as they are.")
            pairs = parse_qsl(body.strip(), keep_blank_values=True)
            return {"form": {key: self._text(self.lifter.lift_data(name, key, text), key) for key, text in pairs}}
        data = values.parsed(body) if isinstance(body, str) else body
        if data is values.UNDEFINED and isinstance(
            data := values.parsed(nunjucks.DUMPED.sub(r'"{{ \1 | dump }}"', body)), dict | list
        ):
            return {"json": self._data(self.lifter.lift_data(name, "", data), "body", is_nested=False)}
        if isinstance(data, dict | list):
            return {"json": self._data(self.lifter.lift_data(name, "", data), "body", is_nested=True)}
        for key, text in re.findall(r'"([^"]+)"\s*:\s*"([^"]+)"', body):
            body = body.replace(text, self.lifter.lift_data(name, key, text))
        return {"json": self._column(body, "body", self._whole)}

    def _whole(self, source: str, scope: Json) -> Any:
        """If a value breaks the JSON, promptfoo tries again with the values escaped."""
        escaped = {
            key: values.stringified(text)[1:-1] if isinstance(text, str) else text for key, text in scope.items()
        }
        for variables in (scope, escaped):
            if (data := values.parsed(self._filled(source, variables))) is not values.UNDEFINED:
                return data
        raise Unsupported("Its body is not JSON once it is filled in.")

    def _data(self, value: Any, key: str, is_nested: bool) -> Any:
        if isinstance(value, dict):
            return {name: self._data(item, name, is_nested) for name, item in value.items()}
        if isinstance(value, list):
            return [self._data(item, key, is_nested) for item in value]
        if not isinstance(value, str):
            return value
        dumped, alone = nunjucks.DUMPED.fullmatch(value), nunjucks.PLACEHOLDER.fullmatch(value)
        if dumped and not is_nested:
            return self._column(value, key, self._whole) if dumped[1] != "prompt" else self._text("{{ prompt }}", key)
        if alone and alone[1] == "prompt" and any(prompt.is_chat for prompt in self.prompts):
            return _PROMPT_OR_MESSAGES
        if dumped and all(isinstance(test.vars.get(dumped[1]), list | dict) for test in self.tests):
            return _blank(dumped[1])
        if is_nested and any(
            not isinstance(_nested(self._filled(value, scope)), str) for each in self._scopes() for scope in each
        ):
            return self._column(value, key, lambda source, scope: _nested(self._filled(source, scope)))
        return self._text(value, key)

    def _text(self, source: str, key: str) -> str:
        if not nunjucks.has_tags(source):
            return source
        names = set(nunjucks.PLACEHOLDER.findall(source))
        if "prompt" in names and any(prompt.is_chat and not prompt.texts for prompt in self.prompts):
            self.remarks.change(
                self._place, "If a prompt's function returns messages, `{{ prompt }}` is only the user's last."
            )
        is_text = all(isinstance(test.vars.get(name), str) for test in self.tests for name in names - {"prompt"})
        if (
            is_plain(source)
            and is_text
            and not ("prompt" in names and any(one.is_chat and one.texts for one in self.prompts))
        ):
            return nunjucks.PLACEHOLDER.sub(lambda found: _blank(found[1]), source)
        if key == "url" and (start := re.match(r"[^{]*?[^/{]/(?!/)|\$\{\w+\}/?", source)):  # a case can't name the host
            return start[0] + nunjucks.TAG.sub(
                lambda tag: self._column(tag[0], key, self._filled), source[start.end() :]
            )
        return self._column(source, key, self._filled)

    def _filled(self, source: str, scope: Json) -> str:
        return nunjucks.render(source, scope, self.suite.getenv)

    def _scopes(self) -> list[list[Json]]:
        """For each prompt, the variables of each test."""
        sent = [prompt.texts or [mark("prompt")] * len(self.tests) for prompt in self.prompts]
        return [[test.vars | {"prompt": text} for test, text in zip(self.tests, texts, strict=True)] for texts in sent]

    def _column(self, source: str, key: str, fill: Any) -> str:
        """A blank for a column that holds, in each case, what promptfoo would send."""
        first, *others = [[fill(source, scope) for scope in scopes] for scopes in self._scopes()] or [
            [""] * len(self.tests)
        ]
        if any(other != first for other in others):
            raise Unsupported("Its request does more with the prompt than print it, which works for one prompt only.")
        if "${" in source:
            raise Unsupported(
                "A request's text that has a key, and does more than print variables, can't be brought over."
            )
        column = add_column(self.tests, key, first)
        self.remarks.change(
            self._place, f"The request's `{key}` is worked out for each case, in {column}. Edit it there."
        )
        return f"{{{{ case.{column} }}}}"


def _blank(name: str) -> str:
    return "{{ prompt }}" if name == "prompt" else f"{{{{ case.{column_of(name)} }}}}"


def _auth(auth: Section) -> tuple[str, str, str]:
    """The header, what its value starts with, and the key."""
    match auth:
        case {"type": "bearer", "token": str(token)}:
            return "Authorization", "Bearer ", token
        case {"type": "api_key", "placement": "header", "keyName": str(name), "value": str(key)}:
            return name, "", key
    raise Unsupported("Of `auth`, only a bearer token or a key in a header can be brought over.", auth.place)
