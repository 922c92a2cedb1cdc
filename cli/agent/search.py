"""Ranks commands and intents against everyday words. A rare word counts for more than a common one."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from evalsweep.cli.agent import catalogue, topics, words
from evalsweep.cli.agent.intents import INTENTS

MOST_ROWS, MOST_BYTES = 5, 1100  # leaves the envelope room within 1,200 bytes
NAME, KEYWORD, TOPIC, SUMMARY, FLAG = 1.0, 0.85, 0.7, 0.55, 0.25  # the worth of a word in each place
SYNONYM, WHOLE_NAME, UNASKED_DELETE = 0.75, 1.5, 0.7
DELETE = words.stem("delete")


@dataclass
class Entry:
    row: dict[str, str]
    name: list[str]
    weights: dict[str, float]


def _weights(*places: tuple[float, str]) -> dict[str, float]:
    """A term's worth where it counts most. Only the strongest bring their synonyms, which would otherwise drift."""
    found = {term: weight for weight, text in sorted(places) for term in words.terms(text)}
    for term, weight in list(found.items()):
        for other in _synonyms().get(term, ()) if weight >= KEYWORD else ():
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
        entries.append(Entry(row, words.terms(command.name), _weights(*places, (TOPIC, topics.of(command.name)))))
    for intent in INTENTS:
        flags = " ".join(re.findall(r"--(?:type|status) \S+|--\S+", intent.flags))  # other values are only samples
        places = (NAME, flags), (KEYWORD, intent.keywords), (TOPIC, intent.wish), (TOPIC, intent.command)
        row = {"command": intent.command, "summary": f"{intent.wish}: {intent.flags}", "example": intent.example}
        entries.append(Entry(row, [], _weights(*places)))
    return entries


def _score(entry: Entry, asked: list[str], rarity: dict[str, float]) -> float:
    score = sum(rarity[term] * entry.weights.get(term, 0) for term in asked)
    meant = {*asked, *(other for term in asked for other in _synonyms().get(term, ()))}
    if DELETE in entry.name and DELETE not in meant:
        return score * UNASKED_DELETE
    return score + WHOLE_NAME * (len(entry.name) > 1 and meant.issuperset(entry.name))


def _rarity(entries: list[Entry]) -> dict[str, float]:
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
    alike = sorted(other for other in known if other[0] == term[0])  # a typo seldom changes the first letter
    return get_close_matches(term, alike, 1, 0.82) if len(term) > 3 else []
