"""Writes each prompt as a template of ours that sends, in every case, the messages that promptfoo sends."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import UseCaseDraft, as_yaml
from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.adapters.promptfoo_tests import NAMES
from evalsweep.orchestrator.importers.promptfoo.prompt_files import SuitePrompt
from evalsweep.orchestrator.importers.promptfoo.suite import SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.templating import (
    Rewriter,
    add_column,
    as_template,
    case_of,
    is_left_unfilled,
)
from evalsweep.orchestrator.importers.promptfoo.tests import MARK, OURS, SuiteTest, column_of
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.records.cases import Prompt
from evalsweep.providers.records import ImagePart, Json, Message, TextPart

_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)")
_MAKES_MEDIA = re.compile(
    r"""\btype["']?\s*[:=]\s*["'](image|image_url|input_(image|audio|file))["']|\binline(_d|D)ata\b"""
)
_AS_IT_IS = "Anthropic is sent a text as it is. promptfoo drops its blank lines and indents."
_TIDIED = "{%% set text %%}%s{%% endset %%}{{ text.split('\\n') | map('trim') | select | join('\\n') }}"
Turns = list[dict[str, str]]


@dataclass
class SentPrompt:
    """What promptfoo hands its providers for one prompt."""

    texts: list[str]  # for each test; none if a function gives them
    is_chat: bool  # here it is messages, and not one user's message with that text


def messages_in(suite: SuiteFiles, text: str, place: Place) -> list[Json] | None:
    """A prompt in JSON, or in YAML that starts with `- role:`, is a conversation."""
    found = suite.yaml(text, place) if text.lstrip().startswith("- role:") else values.parsed(text)
    is_chat = isinstance(found, list) and found and all(isinstance(one, dict) and "role" in one for one in found)
    return found if is_chat else None


def _for_anthropic(text: str) -> list[Message]:
    """promptfoo drops a text's blank lines and indents for Anthropic, and starts a turn at `user:` and the like."""
    found: list[Message] = []
    for line in filter(None, (line.strip(values.SPACE) for line in text.split("\n"))):
        if start := re.fullmatch(r"(system|user|assistant):\s*(.*)", line):
            if start[1] == "system":
                found = [Message("system", start[2]), *(one for one in found if one.role != "system")]
            else:
                found.append(Message(start[1], start[2]))
        elif found and found[-1].role != "system":
            found[-1].content = f"{found[-1].text}\n{line}"
        else:
            found.append(Message("user", line))
    return found or [Message("user", "")]


class PromptWriter:
    """`takers` names who is sent the prompts: each vendor, and "text" for what takes a prompt as one text."""

    def __init__(self, suite: SuiteFiles, draft: UseCaseDraft, tests: Sequence[SuiteTest], takers: set[str]) -> None:
        self.suite, self.remarks, self.draft, self.tests, self.takers = suite, suite.remarks, draft, tests, takers
        self.images: set[str] = set()  # the variables that a prompt shows as an image
        self.functions: dict[str, SuitePrompt] = {}  # by the column that each fills
        self.first_source = ""  # which a variable's function is shown
        self._scopes = [self._scope(test) for test in tests]

    def _scope(self, test: SuiteTest) -> Json:
        """For a prompt that is no JSON, each variable is a template too, unless it names one that is not there."""
        scope = dict(test.vars)
        for name, value in test.vars.items():
            if isinstance(value, str) and nunjucks.has_tags(value) and not is_left_unfilled(value):
                try:
                    if {*NAMES.findall(value)} <= {*test.vars, "env"}:
                        scope[name] = nunjucks.render(value, test.vars, self.suite.getenv)
                except Unsupported:
                    self.remarks.change(
                        test.given.at("vars"), "A variable that is a broken template is sent as written."
                    )
        return scope

    def write(self, prompt: SuitePrompt) -> SentPrompt:
        if prompt.function:
            if any(test.options["prefix"] or test.options["suffix"] for test in self.tests):
                raise Unsupported("A `prefix` or `suffix` can't be put around what a prompt's function returns.")
            if _MAKES_MEDIA.search(self.suite.text(prompt.function.path)):
                raise Unsupported(
                    "A prompt's function can only give text, and this one's file makes images or other media. "
                    "Write the prompt as messages in JSON, with a file:// variable as an `image_url`."
                )
            if "anthropic" in self.takers:
                self.remarks.change(prompt.place, _AS_IT_IS)
            self.functions[column := OURS + prompt.version.replace("-", "_")] = prompt
            self._save(prompt, [{"role": "user", "content": f"{{{{ {column} }}}}"}])
            return SentPrompt([], is_chat=True)
        self.first_source = self.first_source or prompt.source
        if re.search(r"\b_conversation\b", prompt.source):
            raise Unsupported("`_conversation` can't be brought over, since cases are independent. Use NAME@turns.")
        sources = [
            f"{test.options['prefix']}{test.prompt or prompt.source}{test.options['suffix']}" for test in self.tests
        ]
        texts = [self._text(*one) for one in zip(sources, self.tests, self._scopes, strict=True)]
        chats = [messages_in(self.suite, text, prompt.place) for text in texts]
        is_chat = self._is_sent_as_chat(prompt.place, texts, chats)
        wanted = [
            self._wanted(prompt.place, text, chat if is_chat else None) for text, chat in zip(texts, chats, strict=True)
        ]
        self._save(prompt, self._template(prompt, sources, wanted, is_chat))
        return SentPrompt(texts, is_chat)

    def _text(self, source: str, test: SuiteTest, scope: Json) -> str:
        if (data := values.parsed(source)) is not values.UNDEFINED:
            return values.stringified(nunjucks.render_all(data, test.vars, self.suite.getenv), 2)
        if is_left_unfilled(source):
            self.remarks.change(
                None, "A prompt has a tag that is not closed on its line. As in promptfoo, it is not filled in."
            )
            return source
        return nunjucks.render(source, scope, self.suite.getenv)

    def _is_sent_as_chat(self, place: Place, texts: list[str], chats: list[list[Json] | None]) -> bool:
        """Our adapters make the text again from the messages, which may not give the same."""
        pairs = list(zip(texts, chats, strict=True))
        if self.takers - {"text", "anthropic"} and any(not chat and _looks_like_json(text) for text, chat in pairs):
            self.remarks.change(
                place, "Where it is JSON but no conversation, it is sent as a user's message. promptfoo fails."
            )
        if not any(chats):
            return False
        if all(not chat or _made_again(chat) == text for text, chat in pairs):
            return True
        if self.takers != {"text"}:
            what = "Where a provider or an assertion reads it as one text, that is a lone user's message, or else JSON."
            self.remarks.change(place, what)
        return self.takers != {"text"}

    def _wanted(self, place: Place, text: str, chat: list[Json] | None) -> list[Message]:
        if chat:
            return [self._message(place, one) for one in chat]
        if self.takers == {"anthropic"}:
            if MARK.search(text):
                self.remarks.change(place, "In a value that code gives, `user:` starts no turn. In promptfoo it does.")
            return _for_anthropic(text)
        if "anthropic" in self.takers and (MARK.search(text) or _for_anthropic(text) != [Message("user", text)]):
            self.remarks.change(place, _AS_IT_IS)
        return [Message("user", text)]

    def _message(self, place: Place, given: Json) -> Message:
        role, content = given["role"], given.get("content")
        if role == "developer":
            self.remarks.change(place, "A `developer` message is sent as a `system` message.")
        if role not in ("system", "developer", "user", "assistant") or given.keys() - {"role", "content"}:
            raise Unsupported("Only messages with just a `content`, from system, user or assistant, are brought over.")
        role = "system" if role == "developer" else role
        if isinstance(content, str):
            return Message(role, content)
        parts = list(map(_part, content)) if isinstance(content, list) else [_part(content)]
        if any(isinstance(part, ImagePart) for part in parts):
            return Message(role, parts)
        if len(parts) > 1:
            self.remarks.change(place, "A message's parts of text are sent as one, with a line break between them.")
        return Message(role, "\n".join(part.text for part in parts if isinstance(part, TextPart)))

    def _template(self, prompt: SuitePrompt, sources: list[str], wanted: list[list[Message]], is_chat: bool) -> Turns:
        is_json = values.parsed(prompt.source) is not values.UNDEFINED
        scopes = [test.vars for test in self.tests] if is_json else self._scopes
        rewriter = Rewriter(self.suite, prompt.place, self.tests, scopes)
        for turns in self._tries(prompt, sources, rewriter, is_chat):
            if all(self._sends(turns, test) == messages for test, messages in zip(self.tests, wanted, strict=True)):
                if rewriter.worked_out:
                    what = "What Nunjucks prints differently from Jinja is worked out for each case, in"
                    self.remarks.change(prompt.place, f"{what} {', '.join(dict.fromkeys(rewriter.worked_out))}.")
                return turns
        rewriter.undo()
        if any(not isinstance(message.content, str) for messages in wanted for message in messages):
            raise Unsupported("Only an image that is a variable's file:// PNG, JPEG, GIF or WebP is brought over.")
        if all(len(messages) == 1 and messages[0].role == "user" for messages in wanted):
            column = add_column(self.tests, prompt.version, [messages[0].content for messages in wanted])
        else:
            column = add_column(self.tests, prompt.version, msgspec.to_builtins(wanted), "@chat")
        what = f"No one template gives it, so each case holds it whole, in {column}. Editing a variable won't alter it."
        self.remarks.change(prompt.place, what)
        return [{"role": "user", "content": f"{{{{ {column} }}}}"}]

    def _tries(self, prompt: SuitePrompt, sources: list[str], rewriter: Rewriter, is_chat: bool) -> Iterator[Turns]:
        source, ends = sources[0] if len(set(sources)) == 1 else prompt.source, ["", ""]
        if len(set(sources)) > 1 and any(test.prompt for test in self.tests):
            return
        if len(set(sources)) > 1 and not is_chat:
            for at, key in enumerate(("prefix", "suffix")):
                texts = [nunjucks.render(test.options[key], test.vars, self.suite.getenv) for test in self.tests]
                if any(texts):
                    ends[at] = f"{{{{ {add_column(self.tests, key, texts)} }}}}"
        try:
            if is_chat:
                if chat := messages_in(self.suite, nunjucks.undumped(source), prompt.place):
                    yield [self._turn(message, rewriter) for message in chat]
                return
            text = (
                as_template(source)
                if is_left_unfilled(source)
                else rewriter.rewritten(source.replace("\r", "{{ '\\r' }}"))
            )
        except Unsupported:  # it is YAML only once it is filled in
            return
        whole = text.removesuffix("\n") if ends[1] and source.endswith("\n") else text
        if self.takers != {"anthropic"} or not any(test.is_stand_in or test.computed for test in self.tests):
            yield [{"role": "user", "content": ends[0] + whole + ends[1]}]  # an unknown value may need tidying
        yield [{"role": "user", "content": _TIDIED % (ends[0] + whole + ends[1])}]

    def _turn(self, message: Json, rewriter: Rewriter) -> dict[str, str]:
        content, pieces = message.get("content"), []
        for part in content if isinstance(content, list) else [{"text": values.printed(content)}]:
            link = part.get("image_url") if isinstance(part, dict) else None
            found = nunjucks.PLACEHOLDER.fullmatch(str(link.get("url"))) if isinstance(link, dict) else None
            if found and all(found[1] in test.files for test in self.tests):
                self.images.add(found[1])
                pieces.append(f"{{{{ {column_of(found[1])} }}}}")
            else:
                pieces.append(rewriter.rewritten(values.printed(part.get("text") if isinstance(part, dict) else part)))
        return {"role": "system" if message["role"] == "developer" else message["role"], "content": "\n".join(pieces)}

    def _sends(self, turns: Turns, test: SuiteTest) -> list[Message] | None:
        case = case_of(test)
        for name in self.images:
            if image := _IMAGE.fullmatch(test.vars[name]):
                case.images[column_of(name)] = ImagePart(*image.groups())
        try:
            return templates.messages(Prompt("", turns), case)
        except EvalsError:
            return None

    def _save(self, prompt: SuitePrompt, turns: Turns) -> None:
        if len(turns) > 1 or turns[0]["role"] != "user" or not turns[0]["content"].strip():
            self.draft.add(f"prompts/{prompt.version}.yaml", as_yaml(turns))
        else:
            self.draft.add(f"prompts/{prompt.version}.txt", turns[0]["content"].removesuffix("\n") + "\n")


def _looks_like_json(text: str) -> bool:
    return values.parsed(text) is not values.UNDEFINED or bool(
        re.fullmatch(r'(?s)\{.*\}|\[\s*[{\["\d].*\]', text.strip())
    )


def _made_again(chat: list[Json]) -> str | None:
    if any(not isinstance(one.get("content"), str) for one in chat) or [one["role"] for one in chat] == ["user"]:
        return None
    return values.stringified([{"role": one["role"], "content": one["content"]} for one in chat], 2)


def _part(given: Any) -> TextPart | ImagePart:
    match given:
        case {"type": "text" | "input_text", "text": str(text)} if len(given) == 2:
            return TextPart(text)
        case {"type": "image_url", "image_url": {"url": str(url), **more}} if not more and (
            found := _IMAGE.fullmatch(url)
        ):
            return ImagePart(*found.groups())
    raise Unsupported(
        "Of a message's content, only text and an `image_url` from a file, with no options, are brought over."
    )
