"""Finds the texts that hold a run of characters, in a time that hardly grows with their number.

What is searched for has no spaces, so it lies within one of a text's words. A search reads the distinct words, which
are few, and then the list of texts for each word that fits. SQLite's trigram index takes several times as long to
build, can't find fewer than three characters, and is slow to count a common word."""

import itertools
import tempfile
import unicodedata
from array import array
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_ENTRIES, MOST_WORDS, MOST_CHARACTERS = 500_000, 50_000, 8_000_000  # in memory, before they go to the file


def folded(text: str) -> str:
    """As in filters.js, so that `café` is found however its accent is stored."""
    return unicodedata.normalize("NFKC", text).lower().replace("ς", "σ")


class _Segment(NamedTuple):
    """Where some texts' part of the file starts, and the sizes of its arrays."""

    offset: int
    words: int
    entries: int
    letters: int


class WordIndex:
    """Texts are numbered from 0 as they are added. The index lies in a temporary file with no name."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._segments: list[_Segment] = []
        self._begin()

    def _begin(self) -> None:
        self._numbers = defaultdict[str, int](itertools.count().__next__)
        self._entries, self._counts, self._characters = array("I"), array("I"), 0

    def add(self, text: str) -> None:
        words = set(folded(text).split())
        self._entries.extend(map(self._numbers.__getitem__, words))
        self._counts.append(len(words))
        self._characters += len(text)
        self.size += 1
        if len(self._entries) > MOST_ENTRIES or len(self._numbers) > MOST_WORDS or self._characters > MOST_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        """Call it between adding texts and searching them."""
        if self._entries:
            entries = np.frombuffer(self._entries, np.uint32)
            texts = np.repeat(np.arange(self.size - len(self._counts), self.size, dtype=np.uint32), self._counts)
            letters = ("\n".join(self._numbers) + "\n").encode()
            word_ends = np.flatnonzero(np.frombuffer(letters, np.uint8) == ord("\n"))
            list_bounds = np.concatenate([[0], np.cumsum(np.bincount(entries))])
            self._segments.append(_Segment(self._file.tell(), len(word_ends), len(entries), len(letters)))
            for numbers in (word_ends, list_bounds, texts[np.argsort(entries)]):
                self._file.write(numbers.astype(np.uint32).tobytes())
            self._file.write(letters + bytes(-len(letters) % 4))
            self._file.flush()
        self._begin()

    def holding(self, wanted: str) -> NDArray[np.bool_]:
        """For each text, whether it holds `wanted`, which is folded and has no spaces."""
        found, needle = np.zeros(self.size, bool), wanted.encode()
        for segment in self._segments:
            word_ends, list_bounds, texts, letters = self._read(segment)
            places = np.flatnonzero(letters[: max(0, len(letters) - len(needle))] == needle[0])
            for step, letter in enumerate(needle[1:], 1):
                places = places[letters[places + step] == letter]
            words = np.searchsorted(word_ends, places.astype(np.uint32))
            words = words[np.diff(words, prepend=-1) > 0]
            starts, ends = list_bounds[words].astype(int), list_bounds[words + 1].astype(int)
            lengths = ends - starts
            found[texts[np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())]] = True
        return found

    def _read(self, segment: _Segment) -> list[NDArray[Any]]:
        size = 4 * (2 * segment.words + 1 + segment.entries)
        data = np.asarray(np.memmap(self._file, np.uint8, "r", segment.offset, (size + segment.letters,)))
        return [*np.split(data[:size].view(np.uint32), [segment.words, 2 * segment.words + 1]), data[size:]]

    def close(self) -> None:
        self._file.close()
