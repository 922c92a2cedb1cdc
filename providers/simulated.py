"""Models that run offline: `echo` repeats the last message, and `mock` follows a script."""

import hashlib
import zlib

import anyio
import msgspec
import regex

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec, NonNegative, Reply, Request, Usage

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


class ScriptRule(msgspec.Struct, forbid_unknown_fields=True):
    """What a mock model says to the prompts that match."""

    say: str
    when: str = ""  # a regex, searched for in the whole prompt
    chance: float = 1.0  # the share of matching prompts, picked by their text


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
            advice = "A mock's params are reply, latency, and rules: a list of {when, say, chance}."
            raise CallError(Fault.REFUSED, "invalid_model", f"Bad params: {error}", advice) from None

    async def complete(self, request: Request) -> Reply:
        await anyio.sleep(self.script.latency)
        model = f"{self.name} (simulated)"
        if request.embed:
            usage = Usage(sum(len(text) // 4 + 1 for text in request.embed), 0)
            return Reply("", model=model, usage=usage, embeddings=[_word_counts(text) for text in request.embed])
        prompt = "\n".join(message.text for message in request.messages)
        try:
            text, finish = self._answer(prompt), "stop"
        except TimeoutError:
            message = f"A rule's `when` ran for over {REGEX_SECONDS:g} s."
            raise CallError(Fault.REJECTED, "invalid_model", message, "Simplify that regex.") from None
        if self.max_tokens and len(text) // 4 + 1 > self.max_tokens:
            text, finish = text[: 4 * self.max_tokens - 1], "length"
        return Reply(text, finish_reason=finish, model=model, usage=Usage(len(prompt) // 4 + 1, len(text) // 4 + 1))

    def _answer(self, prompt: str) -> str:
        for position, (rule, pattern) in enumerate(zip(self.script.rules, self.patterns, strict=True)):
            digest = hashlib.blake2b(f"{self.name}/{position}/{prompt}".encode(), digest_size=4).digest()
            if pattern.search(prompt, timeout=REGEX_SECONDS) and int.from_bytes(digest) / 2**32 < rule.chance:
                return rule.say
        return self.script.reply

    async def aclose(self) -> None:
        pass


def _word_counts(text: str) -> list[float]:
    """Texts are alike by the words that they share, whatever those mean."""
    counts = [0.0] * DIMENSIONS
    for word in regex.findall(r"\w+", text.casefold()) or [""]:
        counts[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return counts
