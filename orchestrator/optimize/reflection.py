"""Asks a model for a better prompt, showing it how the present one did on a few cases."""

from collections.abc import Iterator, Sequence

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.escaping import plain
from evalsweep.orchestrator.optimize.candidates import Rules
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.providers.records import Message, Request

MOST_SHOWN = 8  # cases
LONGEST_TEXT, LONGEST_TRANSCRIPT = 1500, 4000  # characters

TASK = """\
You are improving a prompt. It is a Jinja template, which is filled in for each case and sent to a model.
{others}
The {part} to improve:
{fence}
{text}
{fence}

Here is how the model did with it on some cases, worst first. Scores run from 0 to 1.

{cases}

Work out what the model misunderstood or did not know, and write a new {part} that would do better on other cases of
this kind.
- {variables}
- State general rules. Copy no case and no answer.
- Use at most {most_chars:,} characters.
{refusal}
This is proposal {number}. Answer with the whole new {part} in one code fence."""


def request(
    rules: Rules, text: str, trials: Sequence[tuple[Case, Scored]], number: int, refusal: str | None
) -> Request:
    """`trials` are those of the candidate with this `text`. `refusal` is why the last proposal was not run."""
    worst = sorted(trials, key=lambda trial: score_of(trial[1]))[:MOST_SHOWN]
    others = [one for at, one in enumerate(rules.first.messages) if at != rules.position]
    listed = "".join(f"<{one['role']}>\n{_cut(one['content'])}\n</{one['role']}>\n" for one in others)
    names = ", ".join(f"{{{{ {name} }}}}" for name in rules.variables)
    content = TASK.format(
        others=f"These other messages of it stay as they are:\n{listed}" if others else "",
        part=f"{rules.first.messages[rules.position]['role']} message" if others else "prompt",
        fence="````" if "```" in text else "```",
        text=text,
        cases="\n\n".join("\n".join(["<case>", *_lines(rules, *trial), "</case>"]) for trial in worst),
        variables=f"Keep each of these variables, and add no other: {names}" if names else "Use no variable.",
        most_chars=rules.most_chars,
        refusal=f"The last proposal was refused, since {refusal}.\n" if refusal else "",
        number=number,
    )
    return Request([Message("user", content)])


def score_of(scored: Scored) -> float:
    """An error counts as 0, since the prompt may have caused it."""
    result = scored.result
    return float(result.status != "error") if result.score is None else result.score


def _lines(rules: Rules, case: Case, scored: Scored) -> Iterator[str]:
    result, trace, read = scored.result, scored.trace, templates.names_in_prompt(rules.first)
    for name, value in case.vars.items():
        if templates.identifier(name) in read:
            yield f"{name}: {'(an image)' if name in case.images else _cut(plain(value))}"
    if trace:
        trial = {"messages": trace.messages, "tool_calls": result.tool_calls, "context": trace.context}
        passages = transcript.fitted(transcript.of_trial(trial, trace.state), LONGEST_TRANSCRIPT, LONGEST_TEXT)
        yield "Transcript:"
        yield from (f"  [{passage.label}] {passage.text}" for passage in passages)
    elif result.tool_calls:
        yield f"Tool calls: {_cut(plain([[call.name, call.arguments] for call in result.tool_calls]))}"
    yield f"Error: {_cut(result.error.message)}" if result.error else f"Output: {_cut(result.output or '')}"
    if case.expected is not None:
        yield f"Expected: {_cut(case.expected)}"
    yield f"Score: {score_of(scored):.2g}"
    yield from (f"Scorer {score.name}: {_cut(score.reason)}" for score in result.scores if score.reason)


def _cut(text: str) -> str:
    """Without its middle, since an answer is often at the end."""
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]} […] {text[-half:]}"
