"""Makes cases of tests.yaml, calling a suite's test, variable and prompt functions as promptfoo would."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import from_promptfoo as adapter
else:
    import from_promptfoo as adapter

_TEST_KEYS = ("description", "vars", "metadata")
_NODE = """
const fs = require("fs"), [file, name, answers] = process.argv.slice(1), results = [];
(async () => {
  for (const given of JSON.parse(fs.readFileSync(0, "utf8"))) results.push(await require(file)[name](...given));
  fs.writeFileSync(answers, JSON.stringify(results));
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


def _generated(base: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each test that a function makes. `base` has what they share, and the names that templates print."""
    given = base.pop("promptfoo_generator")
    (tests,) = _each(given["function"], "generate_tests", [given["arguments"]])
    advice = "Save its tests as a JSON file, name that in the suite's `tests`, and import the suite again."
    for number, test in enumerate(tests, 1):
        if other := [key for key in test if test[key] not in (None, [], {}) and key not in _TEST_KEYS]:
            raise ValueError(f"Test {number} of {given['function']} has `{other[0]}`, which is not read. {advice}")
        about = {**given["test"], "description": test.get("description") or given["test"].get("description")}
        about["metadata"] = {**(about.get("metadata") or {}), **(test.get("metadata") or {})}
        listed = {**given["vars"], **(test.get("vars") or {})}
        choices = (
            one if isinstance(one, list) and one and isinstance(one[0], str) else [one] for one in listed.values()
        )
        for count, chosen in enumerate(product(*choices), 1):
            own = {name: one.removesuffix("\n") if isinstance(one, str) else one for name, one in zip(listed, chosen)}
            for name, one in own.items():
                if isinstance(one, str) and (
                    one.startswith("file://") or own.keys() & adapter.PLACEHOLDER.findall(one)
                ):
                    raise ValueError(
                        f"`{name}` in test {number} of {given['function']} is a file or a template. {advice}"
                    )
            stem = re.sub(r"[\W_]+", "-", adapter.printed(about["description"]).lower())[:48].strip("-")
            columns = {column: adapter.printed(own.get(name)) for name, column in given["printed"].items()}
            row_id = (stem or f"{base['id']}-{number}") + f"-{count}" * (count > 1)
            yield {**base, "id": row_id, **columns, "promptfoo_vars": own, "promptfoo_test": about}


def _rows() -> list[dict[str, Any]]:
    import yaml

    rows: dict[str, dict[str, Any]] = {}
    for listed in yaml.safe_load((adapter.HERE / "tests.yaml").read_bytes()):
        for row in _generated(listed) if "promptfoo_generator" in listed else [listed]:
            while row["id"] in rows:
                row["id"] += f"-{len(rows) + 1}"
            rows[row["id"]] = row
    return list(rows.values())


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
            calls = [
                [{"vars": adapter.variables_of(row), "provider": provider, "config": given["config"]}] for row in rows
            ]
            for row, result in zip(rows, _each(given["function"], "", calls)):
                row[f"{column}@chat"] = _messages(result, adapter.variables_of(row))
        return [{name: value for name, value in row.items() if name != "promptfoo_functions"} for row in rows]

    return cases
