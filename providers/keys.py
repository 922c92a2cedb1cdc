"""Finds keys, and keeps their values out of everything that is shown or stored."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from providers.errors import CallError, Fault

REFERENCE = re.compile(r"\$\{(\w+)\}")
MASK = "***"
SHORTEST_SECRET = 8  # masking a placeholder such as "none" would change models' answers
SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth|^sig$|signature|cookie", re.IGNORECASE)


class Keys:
    def __init__(self, root: Path, inline: Mapping[str, str] | None = None) -> None:
        self.root = root
        self.inline = dict(inline or {})  # credentials typed straight into a URL or a header
        self._secrets: list[str] = []

    @cached_property
    def sources(self) -> dict[str, Mapping[str, Any]]:
        """Every place that may hold keys, the winning one first."""
        return dict(self._read_sources())

    def _read_sources(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        yield "environment", os.environ
        for label, path, parse in (
            (".env", self.root / ".env", _parse_dotenv),
            ("~/.evals/config.key", Path.home() / ".evals/config.key", _parse_yaml),
            ("~/.evals/config.json", Path.home() / ".evals/config.json", _parse_json),
        ):
            if not path.is_file():
                continue
            try:
                yield label, dict(parse(path.read_text(encoding="utf-8-sig")))
            except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError):
                # The parser's own message would quote the line, and with it the key.
                layout = "NAME=value lines" if label == ".env" else "names and values under `global`"
                advice = f"Save {label} as UTF-8, with {layout}."
                raise CallError(
                    Fault.REFUSED, "invalid_key_file", f"{label} can't be read.", advice, path=label
                ) from None

    def source_of(self, name: str) -> str | None:
        return next((label for label, values in self.sources.items() if values.get(name)), None)

    def setting(self, name: str) -> str | None:
        """A value that is no secret, such as a base URL."""
        source = self.source_of(name)
        return str(self.sources[source][name]).strip() if source else self.inline.get(name)

    def get(self, name: str) -> str | None:
        if value := self.setting(name):
            self.hide(value)
        return value

    def require(self, name: str) -> str:
        if value := self.get(name):
            return value
        advice = f"Set {name} in the environment, or add the line {name}=... to the workspace's .env."
        raise CallError(Fault.REFUSED, "missing_key", f"{name} is not set.", advice)

    def expand(self, text: str) -> str:
        return REFERENCE.sub(lambda reference: self.require(reference[1]), text)

    def hide(self, secret: str) -> None:
        if len(secret) >= SHORTEST_SECRET:
            spellings = {secret, quote(secret, safe=""), json.dumps(secret)[1:-1]}
            self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)

    def hide_all(self) -> None:
        """For the user's own code, which can read and repeat any key."""
        for values in self.sources.values():
            for name, value in values.items():
                if re.search(r"(KEY|TOKEN|SECRET|PASSWORD)$", str(name)):
                    self.hide(str(value).strip())

    def scrub(self, value: Any) -> Any:
        """JSON-like data made fit to store: no secret, and no lone surrogate, which UTF-8 can't hold."""
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, MASK)
            if value.isascii():
                return value
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(item) for item in value]
        return value

    def lift(self, owner: str, place: str, secret: str) -> str:
        """Keeps a credential that was typed in place, and returns a reference to store instead."""
        if not secret or REFERENCE.search(secret):
            return secret
        name = re.sub(r"\W", "_", f"EVALS_{owner.encode().hex()}_{place}", flags=re.ASCII).upper()
        self.inline[name] = secret
        return f"${{{name}}}"

    def lift_url(self, owner: str, url: str) -> str:
        def lift_query(pair: re.Match[str]) -> str:
            name, value = pair.groups()
            return f"{name}={self.lift(owner, name, value)}" if SECRET_NAME.search(name) else pair[0]

        def lift_login(login: re.Match[str]) -> str:
            return (login[1] or "") + self.lift(owner, "password", login[2])

        url = re.sub(r"(?<=://)([^/:@]*:)?([^/]+)(?=@)", lift_login, url, count=1)
        return re.sub(r"(?<=[?&])([^=&]+)=([^&#]*)", lift_query, url)

    def lift_header(self, owner: str, name: str, value: str) -> str:
        if not SECRET_NAME.search(name):
            return value
        scheme, space, secret = value.rpartition(" ")
        if scheme.lower() in ("bearer", "basic", "token"):
            return scheme + space + self.lift(owner, name, secret)
        return self.lift(owner, name, value)


def _parse_dotenv(text: str) -> Any:
    from io import StringIO

    from dotenv import dotenv_values

    return dotenv_values(stream=StringIO(text), interpolate=False)


def _parse_yaml(text: str) -> Any:
    return (yaml.load(text, yaml.BaseLoader) or {"global": {}})["global"] or {}


def _parse_json(text: str) -> Any:
    return json.loads(text)["global"]
