"""Models that run offline: `echo` repeats the last message, and `mock` follows a script."""

import hashlib
import zlib

import anyio
import msgspec
import regex

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Json, Message, ModelSpec, NonNegative, Reply, Request, ToolCall, Usage

REGEX_SECONDS = 1.0
DIMENSIONS = 256


class Echo:
    """A model that repeats the last message."""

    async def complete(self, request: Request) -> Reply:
        if request.embed:
            raise CallError(Fault.REJECTED, "invalid_model", "echo makes no embeddings.", "Name a model that does.")
        return Reply(request.messages[-1].text, finish_reason="stop", model="echo")

    async def aclose(self) -> None:
        pass


class ScriptCall(msgspec.Struct, forbid_unknown_fields=True):
    """A tool call of a mock model. In its arguments, `\\1` is what the first group of the rule's `when` matched."""

    name: str
    arguments: Json = {}

    def filled(self, match: regex.Match[str]) -> ToolCall:
        groups = {f"\\{number}": text for number, text in enumerate(match.groups(""), 1)}

        def fill(text: str) -> str:
            return regex.sub(r"\\\d", lambda mark: groups.get(mark[0], mark[0]), text)

        return ToolCall(
            self.name, {key: fill(one) if isinstance(one, str) else one for key, one in self.arguments.items()}
        )


class ScriptRule(msgspec.Struct, forbid_unknown_fields=True):
    """What a mock model does with the prompts that match: it makes the `call` first, and then has its `say`."""

    say: str | None = None
    when: str = ""  # a regex, searched for in the whole prompt
    chance: float = 1.0  # the share of matching prompts, picked by their text
    call: ScriptCall | list[ScriptCall] = []

    def __post_init__(self) -> None:
        if self.say is None and not self.call:
            raise ValueError("A rule needs `say` or `call`")


class Script(msgspec.Struct):
    """A mock model's `params`. The first rule that fits gives the answer, or else `reply` does."""

    rules: list[ScriptRule] = []
    reply: str = "simulated reply"
    latency: NonNegative = 0.0


class Mock:
    """A model that answers from a script, with made-up usage."""

    def __init__(self, spec: ModelSpec) -> None:
        self.name, self.max_tokens = spec.model, spec.max_tokens
        try:
            self.script = msgspec.convert(spec.params, Script)
            self.patterns = [regex.compile(rule.when, regex.IGNORECASE) for rule in self.script.rules]
        except (msgspec.ValidationError, regex.error) as error:
            advice = "A mock's params are reply, latency, and rules: a list of {when, say, call, chance}."
            raise CallError(Fault.REFUSED, "invalid_model", f"Bad params: {error}", advice) from None

    async def complete(self, request: Request) -> Reply:
        await anyio.sleep(self.script.latency)
        model = f"{self.name} (simulated)"
        if request.embed:
            usage = Usage(sum(len(text) // 4 + 1 for text in request.embed), 0)
            return Reply("", model=model, usage=usage, embeddings=[_word_counts(text) for text in request.embed])
        prompt = "\n".join(message.text for message in request.messages)
        try:
            answer = self._answer(prompt, request.messages)
        except TimeoutError:
            message = f"A rule's `when` ran for over {REGEX_SECONDS:g} s."
            raise CallError(Fault.REJECTED, "invalid_model", message, "Simplify that regex.") from None
        text = answer if isinstance(answer, str) else msgspec.json.encode(answer).decode()
        reply = Reply(text, finish_reason="stop", model=model)
        if self.max_tokens and len(text) // 4 + 1 > self.max_tokens:
            reply.text = text = text[: 4 * self.max_tokens - 1]
            reply.finish_reason = "length"
        elif isinstance(answer, list):
            reply.text, reply.tool_calls, reply.finish_reason = "", answer, "tool_calls"
        reply.usage = Usage(len(prompt) // 4 + 1, len(text) // 4 + 1)
        return reply

    def _answer(self, prompt: str, messages: list[Message]) -> str | list[ToolCall]:
        made = [ToolCall(call.name, call.arguments) for message in messages for call in message.tool_calls]
        # Without the tools' traffic, so that a rule's chance falls the same way at each step.
        said = "\n".join(message.text for message in messages if message.role != "tool" and not message.tool_calls)
        for position, (rule, pattern) in enumerate(zip(self.script.rules, self.patterns, strict=True)):
            digest = hashlib.blake2b(f"{self.name}/{position}/{said}".encode(), digest_size=4).digest()
            match = pattern.search(prompt, timeout=REGEX_SECONDS)
            if not match or int.from_bytes(digest) / 2**32 >= rule.chance:
                continue
            calls = [call.filled(match) for call in (rule.call if isinstance(rule.call, list) else [rule.call])]
            if new := [call for call in calls if call not in made]:
                return new
            if rule.say is not None and not calls:
                return rule.say
            if rule.say is not None and messages[-1].role == "tool":
                return rule.say.replace("{{ result }}", messages[-1].text)
        return self.script.reply

    async def aclose(self) -> None:
        pass


def _word_counts(text: str) -> list[float]:
    """Texts are alike by the words that they share, whatever those mean."""
    counts = [0.0] * DIMENSIONS
    for word in regex.findall(r"\w+", text.casefold()) or [""]:
        counts[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return counts
