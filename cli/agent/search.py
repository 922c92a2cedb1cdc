"""Ranks commands and intents against everyday words. A rare word counts for more than a common one."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from evalsweep.cli.agent import catalogue
from evalsweep.cli.agent.intents import INTENTS
from evalsweep.cli.agent.vocabulary import BY_COMMAND, FILLER, PHRASES, SYNONYMS, Words

MOST_ROWS, MOST_BYTES = 5, 1100  # leaves the envelope room within 1,200 bytes
NAME, KEYWORD, TOPIC, SUMMARY, FLAG = 1.0, 0.85, 0.7, 0.55, 0.25  # the worth of a word in each place
SYNONYM, WHOLE_NAME, UNASKED_DELETE = 0.75, 1.5, 0.7


def _stem(word: str) -> str:
    """Crude, but the same for a query and the text that it is compared with."""
    word = re.sub(r"(?<=\w\w)ie[sd]$", "y", re.sub(r"(?<=\w{3})iz(?=e|ing|ation)", "is", word))
    word = re.sub(r"(?<=\w\w[^su])s$", "", word)
    word = re.sub(r"(?<=\w{3})(ing|ed|ly)$", "", word)
    return re.sub(r"(\w)\1$", r"\1", re.sub(r"(?<=\w{3})e$", "", word))


def _terms(text: str) -> list[str]:
    """Reduces everyday English to the stems that are compared."""
    text = text.casefold().replace("’", "'")
    for phrase, meaning in PHRASES.items():
        text = re.sub(rf"\b(?:{phrase})\b", meaning, text)
    filler = FILLER.split()
    return list(dict.fromkeys(_stem(word) for word in re.findall(r"[^\W_]+", text) if word not in filler))


@cache
def _synonyms() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for line in SYNONYMS.splitlines():
        for term in (alike := set(map(_stem, line.split()))):
            found.setdefault(term, set()).update(alike - {term})
    return found


DELETE = _stem("delete")


@dataclass
class SearchEntry:
    """A command or an intent: the row that search prints for it, and what each term is worth to it."""

    row: dict[str, str]
    name: list[str]
    weights: dict[str, float]


def _weights(*places: tuple[float, str]) -> dict[str, float]:
    """A term's worth where it counts most. Only the strongest bring their synonyms, which would otherwise drift."""
    found = {term: weight for weight, text in sorted(places) for term in _terms(text)}
    for term, weight in list(found.items()):
        for other in _synonyms().get(term, ()) if weight >= KEYWORD else ():
            found[other] = max(found.get(other, 0), weight * SYNONYM)
    return found


@cache
def _entries() -> list[SearchEntry]:
    entries = []
    for command in catalogue.originals():
        flags = " ".join(f"{param.name} {param.help}" for param in catalogue.own_params(command))
        own, group = (BY_COMMAND.get(name, Words()) for name in (command.name, command.name.split()[0]))
        related = " ".join(dict.fromkeys([group.related, own.related]))
        places = (NAME, command.name), (KEYWORD, own.keywords), (SUMMARY, command.summary), (FLAG, flags)
        row = {"command": command.name, "summary": command.summary, "example": command.examples[0]}
        entries.append(SearchEntry(row, _terms(command.name), _weights(*places, (TOPIC, related))))
    for intent in INTENTS:
        flags = " ".join(re.findall(r"^\w+|--(?:type|status) \S+|--\S+", intent.flags))  # other values are samples
        places = (NAME, flags), (KEYWORD, intent.keywords), (TOPIC, intent.wish), (TOPIC, intent.command)
        row = {"command": intent.command, "summary": f"{intent.wish}: {intent.flags}", "example": intent.example}
        entries.append(SearchEntry(row, [], _weights(*places)))
    return entries


def _score(entry: SearchEntry, asked: list[str], rarity: dict[str, float]) -> float:
    score = sum(rarity[term] * entry.weights.get(term, 0) for term in asked)
    meant = {*asked, *(other for term in asked for other in _synonyms().get(term, ()))}
    if DELETE in entry.name and DELETE not in meant:
        return score * UNASKED_DELETE
    return score + WHOLE_NAME * (len(entry.name) > 1 and meant.issuperset(entry.name))


def _rarity(entries: list[SearchEntry]) -> dict[str, float]:
    """Counted over commands, so that one with many intents does not make its words look common."""
    holders: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for entry in entries:
        for term, weight in entry.weights.items():
            holders[term][entry.row["command"]] = max(weight, holders[term].get(entry.row["command"], 0))
    commands = len({entry.row["command"] for entry in entries})
    return {term: math.log(1 + commands / (1 + sum(weights.values()))) for term, weights in holders.items()}


def search(query: str) -> list[dict[str, str]]:
    entries = _entries()
    rarity = _rarity(entries)
    asked = [known for term in _terms(query)[:50] for known in _spelt_right(term, rarity)]
    typed = " ".join(query.casefold().split()).removeprefix("evals ")
    scores = [
        math.inf if entry.name and entry.row["command"] == typed else _score(entry, asked, rarity) for entry in entries
    ]
    best: dict[str, dict[str, str]] = {}
    for score, entry in sorted(zip(scores, entries, strict=True), key=lambda pair: -pair[0]):
        is_other_sense = not entry.name and entry.weights.get(typed) == KEYWORD  # as "mcp" is a command, and a tool
        if score > max(scores) / 3 or score == math.inf or is_other_sense:
            best.setdefault(entry.row["command"], entry.row)
    rows = list(best.values())[:MOST_ROWS]
    while len(json.dumps(rows, separators=(",", ":"))) > MOST_BYTES:
        rows.pop()
    return rows


def _spelt_right(term: str, known: dict[str, float]) -> list[str]:
    if term in known:
        return [term]
    alike = sorted(other for other in known if other[0] == term[0])  # a typo seldom changes the first letter
    return get_close_matches(term, alike, 1, 0.82) if len(term) > 3 else []
