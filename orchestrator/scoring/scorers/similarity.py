"""How near the output is to a reference text, from 0 to 1."""

import math
import string
import unicodedata
from collections import Counter
from typing import Literal

import regex

from evalsweep.orchestrator.scoring.base import Comparing, ScorerError, ScoringContext, Verdict, quoted
from evalsweep.orchestrator.scoring.scorers.text import squad_words
from evalsweep.providers.records import Reply, Request

# Scripts with no spaces between words count each character as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"(?V1)[[{_UNSPACED}]--\p{{P}}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+")
_SQUAD_WORD = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")


def edit_similarity(got: str, wanted: str) -> float:
    from rapidfuzz.distance import Levenshtein

    return float(Levenshtein.normalized_similarity(got, wanted))


def token_f1(got: str, wanted: str) -> float:
    """Case, punctuation and English articles aside, as in SQuAD, but for any script."""

    def words(text: str) -> Counter[str]:
        found = _SQUAD_WORD.findall(_PUNCTUATION.sub("", text.lower()))
        return Counter(word for word in found if word not in ("a", "an", "the"))

    ours, theirs = words(got), words(wanted)
    if not theirs:  # SQuAD would let an empty answer match the golden "A"
        return float(got.lower() == wanted.lower())
    return _f1(ours, theirs)


def squad_f1(got: str, wanted: str) -> float:
    return _f1(Counter(squad_words(got)), Counter(squad_words(wanted)))


def _f1(ours: Counter[str], theirs: Counter[str]) -> float:
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total() or 1)


def rouge_l(got: str, wanted: str) -> float:
    """The F-measure of the longest common subsequence of words, unstemmed."""
    from rapidfuzz.distance import LCSseq

    ours, theirs = _WORD.findall(got.lower()), _WORD.findall(wanted.lower())
    if not theirs:
        return float(got == wanted)
    return 2 * int(LCSseq.similarity(ours, theirs)) / (len(ours) + len(theirs))


def cosine(reply: Reply) -> float | None:
    """None unless the reply holds two vectors that can be compared."""
    if len(reply.embeddings) != 2 or len(reply.embeddings[0]) != len(reply.embeddings[1]):
        return None
    first, second = reply.embeddings
    lengths = math.hypot(*first) * math.hypot(*second)
    return math.fsum(a * b for a, b in zip(first, second, strict=True)) / lengths if 0 < lengths < math.inf else None


METRICS = {"edit-distance": edit_similarity, "token-f1": token_f1, "rouge-l": rouge_l}


class Similarity(Comparing, tag="similarity", kw_only=True):
    """The output is near `value` or the golden."""

    metric: Literal["edit-distance", "token-f1", "rouge-l", "embedding"] = "edit-distance"
    model: str | None = None
    normalize: Literal["squad"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.metric == "embedding") != bool(self.model):
            raise ValueError("`metric: embedding` and `model` go together.")
        if self.normalize and self.metric != "token-f1":
            raise ValueError("`normalize: squad` goes with `metric: token-f1`.")

    def models(self) -> list[str]:
        return [self.model] if self.model else []

    async def measure(self, context: ScoringContext) -> Verdict:
        got, wanted = (
            unicodedata.normalize("NFC", text.strip()) for text in (context.output, self.wanted(context.case))
        )
        if not self.model:
            metric = squad_f1 if self.normalize else METRICS[self.metric]
            score = await context.compute(lambda: metric(got, wanted))
        elif got:
            answer = await context.ask(self.model, Request([], embed=[got, wanted]), lambda r: cosine(r) is not None)
            if (found := cosine(answer.reply)) is None:
                raise ScorerError(f"'{self.model}' did not give two embeddings that can be compared")
            score = max(found, 0.0)
        else:  # services refuse to embed an empty text
            score = 0.0
        score = round(score, 12)  # so that 4/5 meets a threshold of 0.8, and equal vectors one of 1
        return Verdict(score, f"{self.metric} similarity {score:.3f} to {quoted(wanted)}; {self.threshold:g} passes")
