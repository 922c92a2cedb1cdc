"""Makes cases of tests.yaml, calling a suite's test, variable and prompt functions as promptfoo would."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import uuid
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import from_promptfoo as adapter
    from . import promptfoo_tests
else:
    import from_promptfoo as adapter
    import promptfoo_tests

Row = dict[str, Any]
STAND_IN = promptfoo_tests.STAND_IN
_NODE = """
const fs = require("fs"), [file, name, answers] = process.argv.slice(1), results = [];
(async () => {
  for (const given of JSON.parse(fs.readFileSync(0, "utf8"))) results.push(await require(file)[name](...given));
  const kept = (_, one) => (typeof one === "function" ? { function: true } : one); // to be refused, and not dropped
  fs.writeFileSync(answers, JSON.stringify(results, kept));
  process.exit();
})();"""


def _each(link: str, default: str, calls: list[list[Any]]) -> list[Any]:
    """What a Python function, a Python script or a function of suite-cases.cjs gives for each list of arguments."""
    file, _, name = link.rpartition(":")
    if file.endswith(".cjs"):
        with tempfile.TemporaryDirectory() as folder:
            answers = Path(folder, "answers.json")
            words = ["node", "-e", _NODE, str(adapter.HERE / file), name, str(answers)]
            done = subprocess.run(words, input=json.dumps(calls).encode(), stderr=subprocess.PIPE, check=False)
            if not answers.exists():
                raise RuntimeError(f"{link} failed: {done.stderr.decode(errors='replace')[:1000]}")
            return list(json.loads(answers.read_bytes()))
    if link.endswith(".py") and not default:
        outputs = (
            subprocess.check_output([sys.executable, link, adapter.text_of(given[0])], encoding="utf-8")
            for given in calls
        )
        return [output.removesuffix("\n") for output in outputs]
    return [adapter.called(adapter.function_at(link, default), *given) for given in calls]


def _messages(result: Any, variables: dict[str, Any]) -> list[dict[str, Any]]:
    """What a prompt's function returns is a template, of a text or of messages."""
    if isinstance(result, dict) and "prompt" in result and not result.get("config"):
        result = result["prompt"]
    if isinstance(result, str) and re.match(r"\s*\[\s*\{", result):
        result = json.loads(result)
    messages = [{"role": "user", "content": result}] if isinstance(result, str) else result
    for one in messages if isinstance(messages, list) else ():
        if isinstance(parts := one.get("content"), list) and all(part.get("type") == "text" for part in parts):
            one["content"] = "\n".join(part["text"] for part in parts)
    if not isinstance(messages, list) or not all(isinstance(one.get("content"), str) for one in messages):
        raise TypeError("A prompt's function must return a text, or messages of text, with no `config`.")
    if any(re.search(r"\{%.*%\}|\{\{.*\}\}", adapter.PLACEHOLDER.sub("", one["content"])) for one in messages):
        raise ValueError("In what a prompt's function returns, only tags such as {{ name }} can be filled in.")
    return [{**one, "content": adapter.filled(one["content"], variables)} for one in messages]


def _saved() -> list[Row]:
    import yaml

    return list(yaml.safe_load((adapter.HERE / "tests.yaml").read_bytes()))


def _tests_of(saved: Row) -> list[Row]:
    """The tests that a row of tests.yaml stands for, each with the default variables."""
    given = saved.get(STAND_IN, {})
    tests = _each(given["generator"], "generate_tests", [given["arguments"]])[0] if "generator" in given else [{}]
    if not (isinstance(tests, list) and all(isinstance(test, dict) for test in tests)):
        raise TypeError(f"{given['generator']} must give a list of tests.")
    return [{**test, "vars": {**given.get("vars", {}), **(test.get("vars") or {})}} for test in tests]


def _rows() -> list[Row]:
    listed = [(saved, number, test) for saved in _saved() for number, test in enumerate(_tests_of(saved), 1)]
    links = [saved.get(STAND_IN, {}).get("transform") for saved, _, _ in listed]
    for link in filter(None, dict.fromkeys(links)):
        chosen = [test for (_, _, test), own in zip(listed, links) if own == link]
        calls = [[test["vars"], {"prompt": {}, "uuid": str(uuid.uuid4())}] for test in chosen]
        for test, changed in zip(chosen, _each(link, "get_transform", calls)):
            test["vars"].update(changed)
    rows: dict[str, Row] = {}
    for saved, number, test in listed:
        for row in promptfoo_tests.rows(saved, number, test) if STAND_IN in saved else [saved]:
            while row["id"] in rows:
                row["id"] += f"-{len(rows) + 1}"
            rows[row["id"]] = row
    return list(rows.values())


@cache
def _code() -> dict[str, Row]:
    listed = (one for saved in _saved() for test in _tests_of(saved) for one in test.get("assert") or ())
    return {promptfoo_tests.digest(one): one for one in listed}


def generated() -> adapter.Function:
    """Runs the code assertions of a generated test. A case has only their digests, so that it carries no code."""

    def scorer(output: Any, case: Row, messages: Any, trial: Row) -> Row:
        if not all(key in _code() for key in case["promptfoo_code"]):
            raise LookupError("The generator no longer gives this case's assertions. It must give the same each time.")
        checks = [promptfoo_tests.code_of(_code()[key]) for key in case["promptfoo_code"]]
        extras = {"messages": messages, "trial": {"metadata": trial["metadata"]}}
        calls = [[options, output, case, extras] for language, options in checks if language == "javascript"]
        from_node = iter(_each("from_promptfoo.cjs:generated", "", calls) if calls else ())
        verdicts = [
            adapter.assertion(**options)(output, case, messages, trial) if language == "python" else next(from_node)
            for language, options in checks
        ]
        return promptfoo_tests.joined([_code()[key] for key in case["promptfoo_code"]], verdicts)

    return scorer


def load(
    variables: dict[str, str], prompts: dict[str, dict[str, Any]], provider: dict[str, Any], prompt: str
) -> adapter.Function:
    """The rows of tests.yaml. `promptfoo_functions` in a row gives, for a variable, one of `variables`."""

    def cases() -> list[dict[str, Any]]:
        rows = _rows()
        for column, key in dict.fromkeys(pair for row in rows for pair in row.get("promptfoo_functions", {}).items()):
            chosen = [row for row in rows if row.get("promptfoo_functions", {}).get(column) == key]
            calls = [
                [next(iter(adapter.variables_of({column: None}))), prompt, adapter.variables_of(row)] for row in chosen
            ]
            for row, result in zip(chosen, _each(variables[key], "get_var", calls)):
                if result.get("error") or not isinstance(result.get("output"), str):
                    raise RuntimeError(f"{key} gave no `output`: {result.get('error')}")
                row[column] = (
                    result["output"].removesuffix("\n") if ".cjs:" in variables[key] else result["output"].strip()
                )
        for column, given in prompts.items():
            told = (
                {"vars": adapter.variables_of(row), "provider": row.get("promptfoo_provider", provider)} for row in rows
            )
            calls = [[{**one, "config": given["config"]}] for one in told]
            for row, result in zip(rows, _each(given["function"], "", calls)):
                row[f"{column}@chat"] = _messages(result, adapter.variables_of(row))
        return [{name: value for name, value in row.items() if name != "promptfoo_functions"} for row in rows]

    return cases
