"""Models that run offline: `echo` repeats the last message, and `mock` follows a script."""

import hashlib
import re

import anyio
import msgspec

from providers.errors import CallError, Fault
from providers.records import ModelSpec, NonNegative, Reply, Request, Usage, text_of


class Echo:
    async def complete(self, request: Request) -> Reply:
        return Reply(text_of(request.messages[-1]["content"]), finish_reason="stop", model="echo")

    async def aclose(self) -> None:
        pass


class Rule(msgspec.Struct, forbid_unknown_fields=True):
    say: str
    when: str = ""  # a regex, searched for in the whole prompt
    chance: float = 1.0  # the share of matching prompts, picked by their text


class Script(msgspec.Struct):
    rules: list[Rule] = []
    reply: str = "simulated reply"
    latency: NonNegative = 0.0


class Mock:
    def __init__(self, spec: ModelSpec) -> None:
        self.name = spec.model
        try:
            self.script = msgspec.convert(spec.params, Script)
            self.patterns = [re.compile(rule.when, re.IGNORECASE) for rule in self.script.rules]
        except (msgspec.ValidationError, re.error) as error:
            advice = "A mock's params are reply, latency, and rules: a list of {when, say, chance}."
            raise CallError(Fault.REFUSED, "invalid_model", f"Bad params: {error}", advice) from None

    async def complete(self, request: Request) -> Reply:
        await anyio.sleep(self.script.latency)
        prompt = "\n".join(text_of(message["content"]) for message in request.messages)
        text = self._answer(prompt)
        usage = Usage(len(prompt) // 4 + 1, len(text) // 4 + 1)
        return Reply(text, finish_reason="stop", model=f"{self.name} (simulated)", usage=usage)

    def _answer(self, prompt: str) -> str:
        for position, (rule, pattern) in enumerate(zip(self.script.rules, self.patterns, strict=True)):
            digest = hashlib.blake2b(f"{self.name}/{position}/{prompt}".encode(), digest_size=4).digest()
            if pattern.search(prompt) and int.from_bytes(digest) / 2**32 < rule.chance:
                return rule.say
        return self.script.reply

    async def aclose(self) -> None:
        pass
