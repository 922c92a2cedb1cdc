"""Moves reasoning that a server left in a reply's text, between tags, out of the answer.

In order: a block that opens the text is reasoning. So is the text before a closing tag that was never opened, since
many chat templates write the opening tag themselves. A tag that is quoted, or stands in a sentence, is only mentioned.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evalsweep.providers.records import ModelSpec, Reply
from evalsweep.providers.vendors import VENDORS


class Tags(NamedTuple):
    """What a model writes before and after a part of its reply."""

    opening: str
    closing: str
    models: str = ""  # where a prompt might ask for the same tags: a regex for the models that write them unasked


class Split(NamedTuple):
    """A text in its two parts."""

    reasoning: str
    answer: str


REASONING_TAGS = (
    Tags("<think>", "</think>"),  # DeepSeek, Qwen, GLM and most others
    Tags("[THINK]", "[/THINK]"),  # Mistral
    Tags("◁think▷", "◁/think▷"),  # Kimi
    Tags("<seed:think>", "</seed:think>"),
    Tags("<mm:think>", "</mm:think>"),  # MiniMax
    Tags("<longcat_think>", "</longcat_think>"),
    Tags("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    Tags("<|channel>thought", "<channel|>"),  # Gemma
    Tags("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    Tags("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    Tags("<thought>", "</thought>", "exaone"),
)
# These are ordinary words, so they count only as a pair, at the very start.
REASONING_PHRASES = (
    Tags("Here is my thought process:", "Here is my response:"),  # Granite 3.2
    Tags("Here's my thought process:", "Here's my response:"),
    Tags("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel
    Tags("analysis", "assistantfinal"),  # gpt-oss, from a server that drops special tokens
)
ANSWER_TAGS = (
    Tags("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    Tags("<|START_TEXT|>", "<|END_TEXT|>"),
    Tags("<|begin_of_solution|>", "<|end_of_solution|>"),
    Tags("", "[END FINAL RESPONSE]"),
    Tags("<response>", "</response>", "granite|ernie"),
    Tags("<answer>", "</answer>", "hunyuan"),
)
_CHANNEL = re.compile(  # how gpt-oss starts each of its messages
    r"(<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>(\w+)[^<]{0,99}(?:<\|constrain\|>[^<]{0,99})?<\|message\|>"
)
_STARTS = tuple(tags.opening for tags in REASONING_PHRASES)
_QUOTES = {"``", '""', "''", "“”", "‘’", "«»", "「」", "()", "**"}
_CJK = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}")
_SENTENCE_GOES_ON = re.compile(r"[.,;:!?](\s|$)|[)。，]")
_LEADS_TO_NOUN = re.compile(r"(:|\b(the|an?|is|as|with|by|and|or|after|before|use|tag|token))\s+$", re.IGNORECASE)
_MOST_BLOCKS = 100  # a model that repeats a tag without end must not cost quadratic time


def without_model_tags(reply: Reply, spec: ModelSpec) -> Reply:
    """The reply without the reasoning that open models write unasked. Doing it twice changes nothing more."""
    model, text, thoughts = f"{spec.model} {reply.model}", reply.text, [reply.reasoning or ""]
    if not ("<" in text or "[" in text or "◁" in text or text.lstrip().startswith(_STARTS)):
        return reply
    for _ in range(_MOST_BLOCKS):
        has_reasoned = any(thoughts)
        split = (
            _leading_block(text, model, reply.finish_reason == "length")
            or _channels(text)
            or _unopened_block(text, has_reasoned)
            or _wrapped_answer(text, model, has_reasoned)
        )
        if not split:
            break
        thoughts.append(split.reasoning.strip())
        text = split.answer.lstrip()
    return _with_parts(reply, text, thoughts)


def answer_only(reply: Reply, spec: ModelSpec) -> Reply:
    """A stored reply as scorers see it. The model's `reasoning_tags` apply only here, so no cache depends on them."""
    if spec.provider in VENDORS or spec.reasoning_tags:  # what an app returns is otherwise what its users would see
        reply = without_model_tags(reply, spec)
    return _without_named_tags(reply, spec.reasoning_tags) if spec.reasoning_tags else reply


def _without_named_tags(reply: Reply, names: Sequence[str]) -> Reply:
    """These are taken out wherever they stand, as a model that is asked for them may first say something else."""
    text, thoughts = reply.text, [reply.reasoning or ""]
    for name in names:
        tags = Tags(f"<{name.strip('<>')}>", f"</{name.strip('<>')}>")
        for _ in range(_MOST_BLOCKS):
            if not (split := _named_block(text, tags, reply.finish_reason == "length")):
                break
            thoughts.append(split.reasoning.strip())
            text = split.answer.strip()
    return _with_parts(reply, text, thoughts)


def _with_parts(reply: Reply, text: str, thoughts: list[str]) -> Reply:
    if text == reply.text:
        return reply
    return replace(reply, text=text, reasoning="\n\n".join(filter(None, thoughts)) or None)


def _named_block(text: str, tags: Tags, is_cut: bool) -> Split | None:
    for before, after in _around(text, tags.opening):
        if _is_quoted(before, after) or not (split := _block(after, tags, is_cut)):
            continue
        is_mention = _is_in_sentence(before, after) and _starts_as_prose(after)
        if not (is_mention and before.strip()):
            return Split(split.reasoning, before + (split.answer if before[-1:].strip() else split.answer.lstrip()))
    return _before_closing(text, tags, only_own_line=False)


def _leading_block(text: str, model: str, is_cut: bool) -> Split | None:
    text = text.lstrip()
    for tags in REASONING_TAGS:
        if text.startswith(tags.opening) and re.search(tags.models, model, re.IGNORECASE):
            return _block(text.removeprefix(tags.opening), tags, is_cut)
    for opening, closing, _ in REASONING_PHRASES:
        if text.startswith(opening) and closing in text:
            return Split(*text.removeprefix(opening).split(closing, 1))
    return None


def _block(text: str, tags: Tags, is_cut: bool) -> Split | None:
    """Splits what follows an opening tag, unless that tag only begins a sentence about it."""
    ends = list(_around(text, tags.closing))
    if not ends:
        return None if _starts_as_prose(text) and not is_cut else Split(text, "")
    inside, after = next((end for end in ends if end[0][-1:] + end[1][:1] not in _QUOTES), ends[0])
    if inside.strip() in ("and", "or", "...", "…") and re.match(r" +[a-z]", after):
        return None
    return None if _starts_as_prose(inside) and _SENTENCE_GOES_ON.match(after) else Split(inside, after)


def _unopened_block(text: str, only_own_line: bool) -> Split | None:
    closed = [tags for tags in REASONING_TAGS if tags.closing in text]
    splits = filter(None, (_before_closing(text, tags, only_own_line) for tags in closed))
    return min(splits, key=lambda split: len(split.reasoning), default=None)


def _before_closing(text: str, tags: Tags, only_own_line: bool) -> Split | None:
    """`only_own_line` is for a reply whose reasoning was found elsewhere, where one more tag is likelier a mention."""
    for before, after in _around(text, tags.closing):
        if tags.opening in before:
            return None
        if only_own_line and not (before[-1:] in ("", "\n") and after[:1] == "\n"):
            continue
        if not (_is_quoted(before, after) or _is_in_sentence(before, after)):
            return Split(before, after)
    return None


def _channels(text: str) -> Split | None:
    if "<|channel|>" not in text or not (first := _CHANNEL.search(text)):  # the pattern alone is slow to fail
        return None
    before = text[: first.start()]
    if before.strip() and (not first[1] or _is_quoted(before, text[first.end() :])):
        return None
    pieces = _CHANNEL.split(re.sub(r"<\|(return|end|call)\|>\s*$", "", text))
    messages = list(zip(pieces[2::3], pieces[3::3], strict=True))
    thoughts = [before, *(message for channel, message in messages if channel != "final")]
    return Split("\n\n".join(thoughts), "".join(message for channel, message in messages if channel == "final"))


def _wrapped_answer(text: str, model: str, has_reasoned: bool) -> Split | None:
    text = text.strip()
    for opening, closing, models in ANSWER_TAGS:
        is_own = has_reasoned or opening.startswith("<|")
        if is_own and text.startswith(opening) and text.endswith(closing) and re.search(models, model, re.IGNORECASE):
            return Split("", text.removeprefix(opening).removesuffix(closing).strip())
    return None


def _around(text: str, tag: str) -> Iterator[tuple[str, str]]:
    """The text before and after each of the first few places where a tag stands."""
    start = 0
    for _ in range(10):
        if (found := text.find(tag, start)) < 0:
            return
        start = found + len(tag)
        yield text[:found], text[start:]


def _is_quoted(before: str, after: str) -> bool:
    """Whether a tag between these texts is in a code block, in quotes or in a JSON string."""
    line_before, line_after = before.rpartition("\n")[2], after.partition("\n")[0]
    return bool(
        before[-1:] + after[:1] in _QUOTES - {"``", '""', "**"}
        or (before.count("```") % 2 and after.count("```") % 2)
        or any(line_before.count(mark) % 2 and line_after.count(mark) % 2 for mark in ("`", '"', "**"))
    )


def _is_in_sentence(before: str, after: str) -> bool:
    """Whether a tag between these texts stands as a word does. A model's own tag ends a sentence, or touches one."""
    last = before.rstrip()[-1:]
    if _SENTENCE_GOES_ON.match(after) or _CJK.match(before[-1:] + after[:1]):
        return True
    if not after.strip() and last in ("", ":"):
        return True
    if before[-1:].strip() or after[:1].strip():
        return False
    if before.rpartition("\n")[2].strip() and last not in ".!?。":  # between two words of a line
        return not re.match(r"\s+[A-Z0-9]|\s*\n\S", after) or bool(_LEADS_TO_NOUN.search(before[-20:]))
    return _starts_as_prose(after)


def _starts_as_prose(text: str) -> bool:
    return bool(re.match(r" [a-z]+ \S", text))
