"""Reduces everyday English to the terms that search compares."""

import re

# Rewritten first, as their words mean something else apart.
PHRASES = {
    r"use[ -]?cases?": "usecase",
    r"test[ -]?cases?|data ?sets?|test (?:sets?|data)": "testcase",
    r"ground[ -]truth|gold standard|answer keys?|(?:expected|correct|right|reference|ideal|model) answers?": "golden",
    r"(?:expected|correct|reference|desired) (?:outputs?|results?|responses?|values?|labels?)": "golden",
    r"system (?:messages?|prompts?)": "prompt",
    r"(?:get rid|dispose) of|(?:throw|toss|take|turn|switch) (?:\w+ )?(?:away|out|off)": "delete",
    r"can go|do away|don't (?:need|want)|no longer|(?:stop|quit) using": "delete",
    r"(?:set|hook|plug|wire) ?(?:up|in)\b": "setup",
    r"look (?:at|up)|pull up": "show",
    r"(?:pick up|carry on|keep going|left off)": "resume",
    r"(?:kick|fire|set) off": "start",
    r"(?:clean|tidy|free) ?up": "clean",
    r"(?:call|shut) (?:off|down)": "cancel",
    r"how much": "cost",
    r"should (?:\w+ )?be": "should be expected update",
    r"should (?:we|i)": "compare",
    r"(?:see|check|test) (?:if|whether)": "verify test",
    r"how (?:far|long)|still (?:running|going)|(?:done|finished) yet": "progress",
    r"(?:get|got|gets|getting) (?:\w+ )?wrong|mak\w+ mistakes|mess\w* up|trip\w* up": "fail results",
    r"how many": "list",
    r"v\d[\d.]*": "prompt version",
    r"an eval|(?<=all )evals|(?<=my )evals|(?<=the )evals": "usecase",
    r"(?:a|another|more|new|the|my) tests?": "testcase",
    r"side[ -]by[ -]side|head[ -]to[ -]head|a/b": "compare",
    r"(?:not|\w+n't|cannot) (?:work|connect|reach|respond)\w*": "broken connect",
    r"rate[ -]limit\w*|too many requests": "ratelimit",
    r"pull requests?": "pr",
    r"dry[ -]run": "preview",
    r"api[ -]keys?": "credentials",
}
FILLER = """
a an the i me my we our us you your it its this that these those of to for in on at by with from as and or but
is are was were be been being am do does did done have has had how can could would should will want need like please let
get got give some any so if then there their them they into out up about just also too very s t don didn isn doesn evals
here even keep keeps getting go anything something m ve ll now
way possible thing things use using where when whether than
"""
# Words on a line stand for one another.
SYNONYMS = """
create add new make write register define insert append author setup introduce put
delete remove drop erase discard unregister destroy trash purge wipe clear forget reset retire scrap ditch \
    eliminate bin nuke cut deprecate rm disconnect
list enumerate browse all every which what exist available overview names ls inventory
show view see what look print display inspect read open detail info tell cat peek
update change edit fix replace modify correct amend overwrite revise adjust alter swap
usecase task suite scenario benchmark
testcase case example question row sample input item datapoint record
golden expected reference label truth target gold
prompt template instruction wording phrasing
model llm provider vendor gpt claude gemini llama ollama vllm openai anthropic azure mistral groq openrouter
scorer grader metric assertion judge rubric criteria evaluator checker grade grading scoring
adapter http rest api endpoint service webhook backend chatbot app bot curl wrapper fastapi flask django
run evaluate evaluation eval execute launch start experiment
sweep job experiment evaluation background
result output answer response reply generation say said
fail failure wrong incorrect miss mistake bad flunk
compare comparison versus vs diff difference against between beat outperform
better improve improvement help worse regress regression hurt degrade
best winning rank ranking winner leaderboard top strongest win
significant significance statistically noise chance luck real pvalue confidence
baseline pin reference benchmark bless approve lock snapshot yardstick bar
report dashboard chart html webpage page present summary
cancel stop abort kill halt terminate interrupt quit plug
wait block await poll until
progress status state finished running
log event trace
history past previous earlier recent last yesterday week month ago older
validate lint verify check valid wellformed malformed
doctor diagnose troubleshoot broken debug health unreachable
connect connection reach network proxy connectivity
credentials key auth authentication unauthorized 401
cache memoized
config configuration settings yaml file
merge combine join gather collect consolidate unify aggregate together
export archive pack bundle transfer move backup zip
import load upload ingest
spreadsheet csv excel xlsx tsv sheet
prune clean reclaim housekeeping
disk space storage enormous huge bloated gigabytes
cost price spend money dollar pay bill expensive budget usd cheap cheaper buck cent charge
quick fast smoke sanity brief few handful small
resume continue restart crash recover unfinished
rescore regrade rejudge recompute recalculate reevaluate
rebuild reindex repair vanished disappeared corrupt damaged
init initialise bootstrap scaffold
project workspace repo repository folder directory
demo tutorial tour walkthrough quickstart
machine computer host node worker runner
ci pipeline build github jenkins gitlab
"""


def stem(word: str) -> str:
    """Crude, but the same for a query and the text that it is compared with."""
    word = re.sub(r"(?<=\w\w)ie[sd]$", "y", re.sub(r"(?<=\w{3})iz(?=e|ing|ation)", "is", word))
    word = re.sub(r"(?<=\w\w[^su])s$", "", word)
    word = re.sub(r"(?<=\w{3})(ing|ed|ly)$", "", word)
    return re.sub(r"(\w)\1$", r"\1", re.sub(r"(?<=\w{3})e$", "", word))


def terms(text: str) -> list[str]:
    text = text.casefold().replace("’", "'")
    for phrase, meaning in PHRASES.items():
        text = re.sub(rf"\b(?:{phrase})\b", meaning, text)
    filler = FILLER.split()
    return list(dict.fromkeys(stem(word) for word in re.findall(r"[^\W_]+", text) if word not in filler))


def synonyms() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for line in SYNONYMS.splitlines():
        for term in (alike := set(map(stem, line.split()))):
            found.setdefault(term, set()).update(alike - {term})
    return found
