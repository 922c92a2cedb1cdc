"""Finds where an output marks its answer, as with "Answer:" or a box, and where it changes its mind.

`multiple-choice` and `number` each say what can stand at a mark. Which mark counts is decided here, for both."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
REACH = 300  # characters that are read on either side of a mark
BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"  # a LaTeX group, up to three deep

_STYLED = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|bold)\s*\{([^{}]*)\}")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|[Bb]igg?[lr]?|[Ll]arge)(?![a-z])|\\[()\[\]]|`|\$\$")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
_IS = r"is|are|was|(?:would|should|must|will|could|might)\ be|(?:seems|appears|has)\ to\ be|remains|equals"
_MARK = re.compile(
    rf"""
    (?! (?<=[a-z])[a-z] | (?<=.)[\ \d] )  # no mark starts inside a word or between two, which is most of a text
    (?: \\(?:boxed|fbox) \s* (?P<box> {BRACES} )
    | < (?:final_?)?answer > (?P<tag> [^<]* ) </
    | (?P<rule> ^\#{{4}} ) (?= [^\n]{{1,20}} $ ) (?! \ *\d+[.)]\ )
    | (?P<final> \bfinal[\ _] | 最终 | 最終 )? (?:
        (?<![^\W_]) answer (?: \ (?:choice|option|letter|here|then|therefore) | \ (?:to|for)\ [^.:\n]{{1,60}}? )?
        | (?: \b(?:correct|right|best|my|the)\ | ^[^\w\n]{{0,8}} | (?<=final\ ) ) (?:choice|option|letter)
        | (?<=final\ ) result
        | \b(?:respuesta|resposta|risposta|réponse|antwort|antwoord|ответ) (?:\ (?:corre\w+|finale?))?
        | 答案 | 正确选项 | 正解 | 答え | 정답
      ) [*"']* (?:
        ,?\ (?:{_IS}|es|é|è|est|ist|lautet) \b [*]* \ ?:?
        | \ ?[:=] | \ [-–—](?=\ ) | (?P<heading> [ \t]*(?=\r?\n) ) | (?:应该|应)?[是为為选は은]:?
      )
    | (?:故|所以|因此|应该?)选择?:? )
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.!?](?=[\s*\"]|$)|[\n。]")
_CLAUSE_END = re.compile(
    r"(?i)[,;:，]|\b(?:but|so|then|therefore|thus|hence|and|that(?= the (?:correct|right|final)))\b"
)
_NOT_ITS_OWN = re.compile(
    r"(?i)\b(?:(?:wrong|incorrect|common|tempting|mistaken|popular|naive|other|another|previous|earlier|initial|"
    r"original|alternative|worst|second|next)[ -](?:\w+ )?$|(?:not|n['’]t)(?: the| an?)?(?: \w+)? $|"
    r"(?:some|many|people|students|one might|you might) (?:\w+ ){0,3}(?:think|say|believe|assume|guess)|"
    r"(?:if|whether|suppose|assuming)(?: the)?(?: correct)? $)|错误的?$"
)
_SUPPOSED = re.compile(r"(?i)\b(?:if|unless|without|otherwise|had|was|were|would|could|might)\b")
_CONDITION = re.compile(r"(?i)\b(?:if|unless|only (?:when|for|in))\b")
_PLAIN_LEAD = re.compile(
    r"(?i)(?:[\W\d_]|[^\x00-\x7f]|(?:the|my|our|correct(?:ed)?|right|best|real|true|actual|revised|new|final|only|most"
    r"|[a-z]+ly|I|we|think|believe|conclude|see|find|now|this|that|which|means|makes|it|here|overall|la|le|a|die)\b)*+"
)
_CONCLUDES = re.compile(r"(?i)\b(?:so|therefore|thus|hence|correct)\b")
_OR = re.compile(r"(?i)[\s$,*]*(?:or|and|或|和)[\s$*]*")
_SECOND_THOUGHT = re.compile(
    r"""(?: (?<=[.!?…,;:—–\n]) | (?<=\ -) | (?<=but) | (?<=wait) | (?<=actually) ) [\s*(]{0,9} (?:
        (?P<withdrawal> no (?=\s?[,.:;!—–-]|\ wait) | correction | scratch\ that | oops | sorry | my\ (?:mistake|bad)
            | I\ (?:meant?|was\ wrong|mis(?:read|calculated|counted)|made\ an?\ (?:mistake|error))
            | (?:that|this) (?:['’]s|\ is|\ was)\ (?:wrong|incorrect|not\ (?:right|correct)) )
        | wait | hold\ on | (?:edit|update)(?=:) | actually | hmm+
        | on\ (?:second\ thoughts?|reflection) | let\ me\ re\w+ | (?:or\ )?rather (?=,)
    ) \b | 不对 | 等等 | 更正""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(slots=True)
class Mark:
    """A place where an output says that its answer follows."""

    text: str  # what is in the box, or else the rest of the sentence
    start: int
    end: int  # of the box, or else of the marking words
    is_enclosed: bool = False  # all of `text` is the answer
    is_final: bool = False
    is_supposed: bool = False  # as in "without tax, the answer would be"
    concludes: bool = False  # as in "so the answer is"
    is_qualified: bool = False  # other words lead up to it, as in "it is easy to think the answer is"

    def replaces(self, earlier: "Mark") -> bool:
        """A later mark wins, unless it is less direct, or follows a final one without being a conclusion."""
        if (self.is_supposed, self.is_qualified) > (earlier.is_supposed, earlier.is_qualified):
            return False
        return self.is_final or self.concludes or not earlier.is_final


@dataclass(slots=True)
class Marked(Generic[T]):
    """The mark that counts, and what was read at it. More than one reading is a hedge."""

    mark: Mark
    readings: list[T]


def undressed(text: str) -> str:
    """Without LaTeX's fonts and delimiters, and with full-width letters and digits as plain ones."""
    for _ in range(2):  # one font may be inside another
        text = _STYLED.sub(r"\1", text)
    text = _LAYOUT.sub("", text)
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def sentence_before(text: str, end: int) -> str:
    return _SENTENCE_END.split(text[max(0, end - REACH) : end])[-1]


def sentence_after(text: str, start: int) -> str:
    return _SENTENCE_END.split(text[start : start + REACH], maxsplit=1)[0]


def _marks(text: str) -> Iterator[Mark]:
    for found in _MARK.finditer(text):
        start, end = found.span()
        if found["box"] or found["tag"] is not None:
            inside = found["box"][1:-1] if found["box"] else found["tag"]
            yield Mark(inside.strip()[:REACH], start, end, is_enclosed=True, is_final=True)
            continue
        before = sentence_before(text, start)
        lead = _CLAUSE_END.split(before)[-1]
        is_mere_word = found["heading"] is not None and len(before.split()) > 2
        if is_mere_word or _NOT_ITS_OWN.search(lead):
            continue
        rest = text[end : end + REACH].lstrip(" \t\r\n*:\"'")
        is_final, words = bool(found["final"] or found["rule"]), before + found[0]
        is_supposed = not is_final and bool(_SUPPOSED.search(words) or _CONDITION.search(sentence_after(rest, 0)))
        is_qualified = not (is_final or _PLAIN_LEAD.fullmatch(lead))
        yield Mark(rest, start, end, False, is_final, is_supposed, bool(_CONCLUDES.search(words)), is_qualified)


def marked(text: str, read: Callable[[Mark], T | None]) -> Marked[T] | None:
    """The mark that counts, of those at which `read` finds an answer."""
    kept: Marked[T] | None = None
    for mark in _marks(text):
        if (reading := read(mark)) is None:
            continue
        if kept is None:
            kept = Marked(mark, [reading])
        elif mark.is_enclosed and _OR.fullmatch(text, kept.mark.end, mark.start):
            kept = Marked(mark, [*kept.readings, reading])
        elif mark.replaces(kept.mark):
            kept = Marked(mark, [reading])
    return kept


def second_thoughts(text: str, start: int, count: Callable[[str], int]) -> tuple[str, bool] | None:
    """What follows a "wait" or an "actually" after the answer at `start`, and whether that withdraws the answer.

    `count` gives the number of different candidates in some text: once another is named, a "no" may be about that."""
    first, is_withdrawn = None, False
    for found in _SECOND_THOUGHT.finditer(text, start):
        if first is None or not text[first : found.start()].strip(" ,.:;!…—–-"):
            first = found.end()
        if found["withdrawal"]:
            is_withdrawn = count(text[start : found.start()]) <= 1
            break
    return None if first is None else (text[first:].lstrip(" \n,.:;!…—–-"), is_withdrawn)
