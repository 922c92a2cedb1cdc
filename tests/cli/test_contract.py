"""Walks every command, and holds each to what a script or an agent relies on."""

import re
import shlex
import subprocess

import jsonschema_rs
import pytest

from evalsweep.cli.agent import catalogue, schemas
from evalsweep.cli.agent.intents import INTENTS
from evalsweep.cli.framework import registry
from tests.support.agent_steps import STEPS
from tests.support.driver import PROGRAM

COMMANDS = list(registry.commands().values())
EXAMPLES = [pytest.param(command, example, id=example) for command in COMMANDS for example in command.examples]
LINES = {name: jsonschema_rs.validator_for(schemas.schema(name)) for name in ("envelope", "result", "event")}
NAMING = re.compile(r"--(use-case|name|id|test-id|run|run-a|run-b|sweep|version|file|model|prompt)")
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


def checked(command, done):
    """The envelope, once all that was printed is known to keep the contract."""
    *results, envelope = done.lines
    LINES["envelope"].validate(envelope)
    assert (envelope["ok"], envelope["action"]) == (done.status == 0, command.action)
    assert envelope.get("code") != "internal_error", envelope
    for result in results:
        assert result.get("type") == "result"
        LINES["result"].validate(result)
    for event in done.events:
        LINES["event"].validate(event)
    data = envelope.get("data", [])
    rows = [*results, *(data if isinstance(data, list) else [data])]
    assert {field for row in rows for field in row} - set(command.output) == set()
    return envelope


def last_step(demo, example):
    """Runs the steps that an example needs first, and returns the last one's words."""
    *before, last = (step.removeprefix("evals ") for step in example.split(" && "))
    for step in before:
        demo(step)
    return shlex.split(last)


def prints_text(command, words):
    asked = words[words.index("--format") + 1] if "--format" in words else "json"
    return "--raw" in words or (asked != "json" and "--output" not in words) or command.prints == "protocol"


@pytest.mark.parametrize(("command", "example"), EXAMPLES)
def test_an_example_runs_after_a_dry_run_that_changes_nothing_and_a_create_can_be_repeated(demo, command, example):
    words = last_step(demo, example)
    if command.prints == "protocol":
        assert subprocess.run([PROGRAM, *words], input=b"", capture_output=True, check=True).stdout == b""
        return
    before = demo.files()
    if command.serves:
        with demo.serving(*words) as done:
            checked(command, done)
        assert demo.files() == before
        return
    if prints_text(command, words):
        assert demo("", *words).out
        assert demo.files() == before
        return
    words += ["--json"] * (command.prints == "text")
    if command.writes:
        assert checked(command, demo("", *words, "--dry-run"))["data"]["dry_run"] is True
        assert demo.files() == before
    data = checked(command, demo("", *words))["data"]
    if not command.writes:
        assert demo.files() == before
    elif "created" in data and not command.name.startswith("demo"):  # a demo sweeps each time
        before = demo.files()
        assert checked(command, demo("", *words))["data"]["created"] is False
        assert demo.files() == before


@each_command
def test_a_wrong_flag_gets_the_envelope(evals, command):
    done = evals(command.name, "--no-such-flag", status=1)
    assert (checked(command, done)["code"], len(done.lines), done.err) == ("usage", 1, "")


@each_command
def test_a_wrong_name_gets_a_declared_error_with_a_suggestion(demo, command):
    words = last_step(demo, command.examples[0])
    for position in (position + 1 for position, word in enumerate(words) if NAMING.fullmatch(word)):
        done = demo("", *words[:position], "nothing-like-it", *words[position + 1 :], "--json", status=None)
        if not (envelope := checked(command, done))["ok"]:
            assert done.status == 1
            assert envelope["code"] in (*catalogue.errors(command), *catalogue.COMMON_ERRORS)


@pytest.mark.parametrize(
    "command", [one for one in COMMANDS if one.prints == "envelope" and not one.serves], ids=lambda one: one.name
)
def test_a_bare_command_in_an_empty_folder_answers_with_one_envelope(evals, command):
    done = evals(command.name, *["--dry-run"] * command.writes, status=None)
    checked(command, done)
    assert (done.status in (0, 1), len(done.lines), list(evals.root.iterdir())) == (True, 1, [])


@pytest.mark.parametrize("command", [one for one in COMMANDS if one.writes], ids=lambda one: one.name)
def test_what_deletes_needs_yes_and_does_not_ask_a_pipe(demo, command):
    deletes = command.name.split()[-1] in ("delete", "prune", "clear")
    assert deletes is any("--yes" in param.opts for param in catalogue.own_params(command))
    if deletes:
        words = [word for word in last_step(demo, command.examples[0]) if word != "--yes"]
        words += ["--before", "2999-01-01"] * ("--before" in words)
        before = demo.files()
        done = demo("", *words, stdin="y\n", status=1)
        assert (checked(command, done)["code"], done.err) == ("confirmation_required", "")
        assert demo.files() == before


@pytest.mark.parametrize("intent", INTENTS, ids=lambda intent: intent.flags)
def test_the_example_of_an_intent_runs(demo, intent):
    demo.drop_latency()
    if "--only-failed" in intent.flags:
        demo("run --use-case triage --model sim-small --prompt v1")
    starts_slowly = "--cluster" in intent.flags
    done = demo(intent.example.removeprefix("evals "), *["--dry-run"] * starts_slowly)
    checked(registry.commands()[intent.command], done)
    if "--detach" in intent.flags:
        demo("sweep wait")


@pytest.mark.parametrize("step", [step for step in STEPS if step.budget], ids=lambda step: step.name)
def test_a_step_stays_within_its_budget(demo, step):
    done = demo(step.filled(demo("query runs").data), status=step.status)
    assert 100 < len((done.out + done.err).encode()) < step.budget
