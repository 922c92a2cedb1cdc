"""Ranks commands and intents against everyday words. A rare word counts for more than a common one."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from cli.agent import catalogue, words
from cli.agent.intents import INTENTS

MOST_ROWS, MOST_BYTES = 5, 1100  # leaves the envelope room within 1,200 bytes
NAME, KEYWORD, SUMMARY, FLAG = 1.0, 0.85, 0.6, 0.25  # the worth of a word in each place
SYNONYM, WHOLE_NAME = 0.75, 1.5


@dataclass
class Entry:
    row: dict[str, str]
    name: list[str]
    weights: dict[str, float]


def _weights(*places: tuple[float, str]) -> dict[str, float]:
    """A term's worth where it counts most, with its synonyms."""
    found = {term: weight for weight, text in sorted(places) for term in words.terms(text)}
    for term, weight in list(found.items()):
        for other in _synonyms().get(term, ()) if weight > FLAG else ():
            found[other] = max(found.get(other, 0), weight * SYNONYM)
    return found


_synonyms = cache(words.synonyms)


@cache
def _entries() -> list[Entry]:
    entries = []
    for command in catalogue.originals():
        flags = " ".join(f"{param.name} {param.help}" for param in catalogue.own_params(command))
        places = (NAME, command.name), (KEYWORD, command.keywords), (SUMMARY, command.summary), (FLAG, flags)
        row = {"command": command.name, "summary": command.summary, "example": command.examples[0]}
        entries.append(Entry(row, words.terms(command.name), _weights(*places)))
    for intent in INTENTS:
        flags = " ".join(word for word in intent.flags.split() if word.startswith("--"))
        places = (NAME, flags), (KEYWORD, intent.keywords), (KEYWORD, intent.wish), (SUMMARY, intent.command)
        row = {"command": intent.command, "summary": f"{intent.wish}: {flags}.", "example": intent.example}
        entries.append(Entry(row, [], _weights(*places)))
    return entries


def _score(entry: Entry, asked: list[str], rarity: dict[str, float]) -> float:
    score = sum(rarity[term] * entry.weights.get(term, 0) for term in asked)
    meant = {*asked, *(other for term in asked for other in _synonyms().get(term, ()))}
    return score + WHOLE_NAME * (len(entry.name) > 1 and meant.issuperset(entry.name))


def search(query: str) -> list[dict[str, str]]:
    entries = _entries()
    spread: Counter[str] = Counter()
    for entry in entries:
        spread.update(entry.weights)
    rarity = {term: math.log(1 + len(entries) / (1 + count)) for term, count in spread.items()}
    asked = [known for term in words.terms(query)[:50] for known in _spelt_right(term, rarity)]
    typed = " ".join(query.casefold().split()).removeprefix("evals ")
    scores = [
        math.inf if entry.name and entry.row["command"] == typed else _score(entry, asked, rarity) for entry in entries
    ]
    best: dict[str, dict[str, str]] = {}
    for score, entry in sorted(zip(scores, entries, strict=True), key=lambda pair: -pair[0]):
        if score > max(scores) / 3 or score == math.inf:
            best.setdefault(entry.row["command"], entry.row)
    rows = list(best.values())[:MOST_ROWS]
    while len(json.dumps(rows, separators=(",", ":"))) > MOST_BYTES:
        rows.pop()
    return rows


def _spelt_right(term: str, known: dict[str, float]) -> list[str]:
    if term in known:
        return [term]
    return get_close_matches(term, sorted(known), 1, 0.82) if len(term) > 3 else []
