"""Calls code that was written for promptfoo as promptfoo would, and answers as evals expects.

It may run under your own interpreter, so it keeps to Python 3.9."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib.util
import inspect
import json
import math
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cache, reduce
from pathlib import Path
from typing import Any

Function = Callable[..., Any]
HERE = Path(__file__).resolve().parent
PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LITERAL = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|(?<=[(=,!&|:])\s*/(?:[^/\\]|\\.)+/)"""


def work_in(folder: str) -> None:
    """The suite's code finds its files from the suite's folder."""
    os.chdir(HERE / folder)


@cache
def _module(file: str) -> Any:
    path = Path(file).resolve()
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    sys.modules.setdefault(path.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def function_at(link: str, default: str) -> Function:
    file, _, name = link.partition(".py:")
    return reduce(getattr, (name or default).split("."), _module(file + ".py" * bool(name)))  # type: ignore[no-any-return]


def called(function: Function, *given: Any) -> Any:
    """Its result as JavaScript would have it, where 1.0 is 1."""
    result = function(*given)
    result = _loop().run_until_complete(result) if inspect.isawaitable(result) else result
    text = json.dumps(result, default=_as_data)
    return json.loads(text, parse_float=lambda digits: int(n) if (n := float(digits)).is_integer() else n)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value.model_dump() if hasattr(value, "model_dump") else value.tolist()


def text_of(value: Any, indent: int | None = None) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))


def printed(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(printed, value))
    return "" if value is None else "[object Object]" if isinstance(value, dict) else text_of(value)


def filled(template: str, variables: dict[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda found: printed(variables.get(found[1])), template)


def body_of(language: str, code: str) -> str:
    """One line is an expression, which in JavaScript may follow declarations."""
    code = code.rstrip() if language == "javascript" else code
    if "\n" in code:
        return code.rstrip()
    if language == "python":
        return f"return {code}"
    if not re.match(r"(const|let|var)\s", code := code.strip().rstrip(";")):
        return f"return {code};"
    ends = [found.end() for found in re.finditer(f"{_LITERAL}|;", code) if found[0] == ";"]
    return f"{code[: ends[-1]]} return {code[ends[-1] :].strip()};" if ends else code


def python_function(name: str, body: str) -> str:
    """promptfoo indents a body as it is indented inside, which shows only in a string of several lines."""
    indent = found[0] if '"""' in body and (found := re.search(r"(?m)^[ \t]+(?=\S)", body)) else "    "
    return f"def {name}(output, context):\n{textwrap.indent(body, indent).rstrip()}"


def variables_of(row: dict[str, Any]) -> dict[str, Any]:
    if "promptfoo_vars" in row:  # of a generated test
        return dict(row["promptfoo_vars"])
    own = (name for name in row if not re.fullmatch(r"id|expected|tags|group|scorers|promptfoo_.*|.*@meta", name))
    return {re.sub(r"(?i)^var_(?=(id|expected|tags|group|scorers|promptfoo_.*)$)", "", name): row[name] for name in own}


def _prompt(messages: list[dict[str, Any]]) -> str:
    """promptfoo hands on a conversation as its JSON."""
    is_text = len(messages) == 1 and messages[0]["role"] == "user" and isinstance(messages[0]["content"], str)
    return text_of(messages[0]["content"] if is_text else messages, 2)


def _context(row: dict[str, Any], prompt: Any, **more: Any) -> dict[str, Any]:
    variables = variables_of(row)
    given = {name: value for name, value in more.items() if value is not None}
    return {"vars": variables, "prompt": prompt, "test": {**row.get("promptfoo_test", {}), "vars": variables}, **given}


def _verdict(result: Any, threshold: float | None, negate: bool) -> dict[str, Any]:
    if isinstance(result, str):
        number = re.match(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", result)
        result = float(number[0]) if number else json.loads(result if result.startswith("{") else result.lower())
    if isinstance(result, bool):
        return {"pass": result != negate, "score": result != negate, "reason": f"it returned {result}"}
    if isinstance(result, (int, float)):
        is_enough = result > 0 if threshold is None else result >= threshold
        result, threshold = {"pass": is_enough, "score": result, "reason": f"it returned {result}"}, None
    fields = result if isinstance(result, dict) else {}
    passed, score, reason = fields.get("pass", fields.get("pass_")), fields.get("score"), fields.get("reason")
    if not (isinstance(passed, bool) and type(score) in (int, float) and isinstance(reason, str)) or not math.isfinite(
        score or 0
    ):
        raise TypeError(f"it returned {text_of(result)}, not a bool, a number or {{pass, score, reason}}")
    named = fields.get("namedScores") or fields.get("named_scores") or {}
    return {
        "pass": (passed and (threshold is None or (score or 0) >= threshold)) != negate,
        "score": min(max(score or 0, 0), 1),
        "reason": reason,
        "scores": {name: one for name, one in named.items() if one is not None and 0 <= one <= 1},
    }


def assertion(
    file: str = "", template: str = "", threshold: float | None = None, negate: bool = False, config: Any = None
) -> Function:
    """Of a file's function, of a template of code, or as a decorator. A number passes above 0, or at `threshold`.
    What raises is a fail, even under `negate`."""

    def from_template(output: Any, context: dict[str, Any]) -> Any:
        names: dict[str, Any] = {"json": json}
        exec(python_function("check", filled(template, context["vars"])), names)
        return names["check"](output, context)

    def wrapped(inline: Function | None) -> Function:
        def scorer(output: Any, case: dict[str, Any], messages: Any, trial: dict[str, Any]) -> dict[str, Any]:
            response = {**(trial["metadata"] or {}), "output": output}
            more = {"config": config, "providerResponse": response, "metadata": response.get("metadata")}
            check = inline or function_at(file, "get_assert")  # a file that can't be loaded is an error, and no fail
            try:
                return _verdict(called(check, output, _context(case, _prompt(messages), **more)), threshold, negate)
            except Exception as error:
                return {"pass": False, "score": 0, "reason": f"{type(error).__name__}: {error}"}

        return scorer

    return wrapped(from_template if template else None) if file or template else wrapped


def _objects_in(text: str) -> Iterator[Any]:
    """Each {…} that is JSON or else YAML, with any braces added that are missing at the end of the text."""
    import yaml

    at = 0
    while (start := text.find("{", at)) >= 0:
        try:
            found, at = json.JSONDecoder().raw_decode(text, start)
        except ValueError:
            depth, end = 0, len(text)
            for brace in re.compile("[{}]").finditer(text, start):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    end = brace.end()
                    break
            piece = re.sub(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*')|(?<!:)//""", lambda one: one[1] or "#", text[start:end])
            try:
                found, at = json.loads(json.dumps(yaml.safe_load(piece + "}" * depth), default=str)), end
            except (yaml.YAMLError, ValueError):
                at = start + 1
                continue
        yield found


def contains_json(schema: Any = None) -> Function:
    def scorer(output: Any, case: dict[str, Any]) -> dict[str, Any]:
        import jsonschema_rs

        fits = jsonschema_rs.Draft7Validator(schema or {}, validate_formats=True, offline=True).is_valid
        found = any(map(fits, _objects_in(text_of(output))))
        return {
            "score": found,
            "reason": f"holds {'a' if found else 'no'} JSON object{' that fits the schema' * bool(schema)}",
        }

    return scorer


def valid_calls(tools: dict[str, list[Any]]) -> Function:
    """Gives "valid" for tool calls that fit the schemas which their model has in `tools`, and otherwise the fault."""

    def step(output: Any, case: dict[str, Any], model: str) -> str:
        import jsonschema_rs

        empty = {"type": "object", "additionalProperties": False}
        offered = (tool["function"] for tool in tools.get(model, []) if "function" in tool)
        schemas = {one["name"]: one.get("parameters", empty) for one in offered}
        calls = output.get("tool_calls") if isinstance(output, dict) else output
        if not (calls and isinstance(calls, list)):
            return "no tool is called"
        try:
            for call in calls:
                schema, arguments = schemas[call["function"]["name"]], json.loads(call["function"]["arguments"])
                jsonschema_rs.Draft7Validator(schema, validate_formats=True, offline=True).validate(arguments)
        except (KeyError, TypeError, ValueError) as error:
            return f"a call fits no tool: {error}"
        return "valid"

    return step


def transform(file: str, only: str | None = None) -> Function:
    """With `only`, the output of any other model is left as it is."""

    def step(output: Any, case: dict[str, Any], messages: Any, trial: dict[str, Any], model: str) -> Any:
        if only and model != only:
            return output
        prompt, metadata = _prompt(messages), (trial["metadata"] or {}).get("metadata")
        return called(
            function_at(file, "get_transform"),
            output,
            _context(case, {"label": prompt, "raw": prompt}, metadata=metadata),
        )

    return step


def reply(json_models: list[str] | None = None, tool_models: list[str] | None = None) -> Function:
    """A reply as promptfoo has it, which is data where an app returned data, or a schema or a tool was used."""

    def step(output: str, case: dict[str, Any], tool_calls: list[Any], trial: dict[str, Any], model: str) -> Any:
        if tool_calls and model in (tool_models or ()):
            calls = [
                {"type": "function", "function": {**call, "arguments": text_of(call["arguments"])}}
                for call in tool_calls
            ]
            return {"role": "assistant", "content": output, "tool_calls": calls} if output else calls
        metadata = trial["metadata"] or {}
        if metadata.get("output_type", "string") == "string" and model not in (json_models or ()):
            return output
        try:
            data = called(json.loads, output)
        except ValueError:
            return output
        is_response = metadata.get("is_response") and isinstance(data, dict) and data.keys() & {"output", "error"}
        return (None if data.get("error") else data.get("output")) if is_response else data

    return step


def _with_env(settings: Any) -> Any:
    def value(found: re.Match[str]) -> str:
        return json.dumps(os.environ.get(found[1], found[0]))[1:-1]

    return json.loads(re.sub(r"\{\{ *env\.(\w+) *\}\}", value, json.dumps(settings)))


def _model(call: Function, name: str) -> Function:
    def model(messages: list[dict[str, Any]], case: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
        prompt, options = _prompt(messages), {"id": name, "config": {**_with_env(params), "basePath": os.getcwd()}}
        result = called(call, prompt, options, _context(case, {"raw": prompt, "label": prompt}))
        if not isinstance(result, dict) or result.get("error") or (output := result.pop("output", None)) is None:
            raise RuntimeError((isinstance(result, dict) and result.get("error")) or "it gave no dict with `output`")
        tokens = result.get("tokenUsage") or {}
        usage = {"input_tokens": tokens.get("prompt"), "output_tokens": tokens.get("completion")}
        return {
            "output": text_of(output),
            "usage": usage if all(isinstance(count, int) for count in usage.values()) else None,
            "cost_usd": result.get("cost"),
            "metadata": {**result, "output_type": "string" if isinstance(output, str) else "object"},
        }

    return model


def provider(file: str, id: str) -> Function:
    """A file's `call_api`. The model's `params` are its `config`."""

    def call(*given: Any) -> Any:
        return function_at(file, "call_api")(*given)

    return _model(call, id)


def command(words: list[str], id: str) -> Function:
    """An `exec:` provider, which is given the prompt, its options and the context as three arguments."""

    def call(*given: Any) -> dict[str, str]:
        done = subprocess.run(
            [*words, *map(text_of, given)], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        output, errors = (stream.decode(errors="replace").strip() for stream in (done.stdout, done.stderr))
        if done.returncode or (errors and not output):
            return {"error": f"{words[0]} ended with status {done.returncode}: {errors[-1000:]}"}
        return {"output": re.sub(r"\x1b(?:[@-Z\\-_]|\[[0-?]*[ -/]*[@-~])", "", output)}

    return _model(call, id)


def echo() -> Function:
    return _model(lambda prompt, *_: {"output": prompt, "cost": 0}, "echo")


def recorded() -> Function:
    """Answers with a test's `providerOutput`."""
    return lambda messages, case: _model(lambda *_: {"output": case["promptfoo_output"], "cost": 0}, "")(
        messages, case, {}
    )
