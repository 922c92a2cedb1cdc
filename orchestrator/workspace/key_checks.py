"""Refuses a key that was typed where it would be stored or shown, and never repeats it."""

import re
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.secrets.credentials import (
    SECRET_NAME,
    SHORTEST_SECRET,
    is_credential,
    is_variable_name,
    is_vendor_key,
)
from evalsweep.providers.secrets.keys import KEY_VARIABLE, Keys

ADVICE = "Put the line MY_KEY=... in the workspace's .env, and set the model's `api_key_env` to MY_KEY."
_ARGUMENT = re.compile(r"""(?<![\w-])(--[\w-]+|\w+(?==))[= ]["']?(\w[^\s"']*)""")  # whose value is no path or $NAME


def refusal(where: str, advice: str = ADVICE) -> EvalsError:
    return EvalsError("key_not_allowed", f"A key can't be given {where}.", advice)


def check_variable(given: str, keys: Keys) -> None:
    """`api_key_env` takes a name, but often gets the key, or `$NAME` as a shell would take it."""
    if (reference := re.fullmatch(r"\$\{?(\w+)\}?", given)) and is_variable_name(reference[1]):
        message = "`api_key_env` takes a variable's bare name."
        raise EvalsError("invalid_config", message, f"Write {reference[1]}, with no $.")
    known = (value for values in keys.sources.values() for name, value in values.items() if KEY_VARIABLE.search(name))
    if not is_variable_name(given) or (len(given) >= SHORTEST_SECRET and not given.isupper() and given in known):
        raise refusal("as `api_key_env`, which takes the name of a variable")


def mistake_in(spec: ModelSpec, keys: Keys) -> tuple[str, EvalsError] | None:
    """The setting that holds a key, and the error for it. Those in a URL or a header are lifted out instead."""
    try:
        if spec.api_key_env:
            check_variable(spec.api_key_env, keys)
    except EvalsError as error:
        return "api_key_env", error
    if _holds_key("", spec.api_key_command):
        return "api_key_command", refusal("in `api_key_command`")
    if _holds_key("", spec.params) or is_vendor_key(spec.model):
        setting = "model" if is_vendor_key(spec.model) else "params"
        return setting, refusal(f"in `{setting}`")
    own = {"command": spec.command, "args": None if spec.provider == "adapter" else spec.args}
    for setting, value in own.items():
        if _holds_key("", value):
            return setting, refusal(f"in `{setting}`", "Have your code read it from the environment.")
    return None


def check_command(command: str | list[str]) -> None:
    """For an MCP server, whose makers often show it with `--token KEY` or `API_KEY=KEY`."""
    line = command if isinstance(command, str) else " ".join(command)
    named = (value for name, value in _ARGUMENT.findall(line) if SECRET_NAME.search(name))
    if is_vendor_key(line) or any(is_credential("key", value) for value in named):
        raise refusal("in `command`", "Put it in the workspace's .env. The server finds those in its environment.")


def _holds_key(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_holds_key(key, item) for key, item in value.items())
    if isinstance(value, list):
        return any(_holds_key(name, item) for item in value)
    return isinstance(value, str) and is_credential(name, value)


def check_flag(flag: str, value: str, root: Path) -> None:
    """For the flags whose values are written to evals.yaml or to an adapter."""
    keys, (name, _, given) = Keys(root), value.partition("=")
    if flag == "--api-key-env" or (flag == "--set" and name == "api_key_env"):
        check_variable(value if flag == "--api-key-env" else given, keys)
        return
    if "://" in value:
        keys.lift_url("flag", value)
    for field, text in re.findall(r"""([\w-]+)["']?\s*[:=]\s*["']?([^,{}\[\]"']*(?:\{\w+\})?)""", value):
        if is_credential(field, text.strip()):
            keys.inline[field] = text
    if keys.inline or is_vendor_key(value):
        raise refusal(f"in {flag}", f"{ADVICE} In a URL, a header or an argument, write '${{MY_KEY}}' in quotes.")
