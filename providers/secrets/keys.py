"""Finds keys, and keeps their values out of everything that is shown or stored."""

import base64
import html
import json
import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import msgspec

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.secrets import key_files
from evalsweep.providers.secrets.credentials import MASK, SECRET_NAME, SHORTEST_SECRET, is_credential, is_vendor_key

REFERENCE = re.compile(r"\$\{(\w+)\}")
KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# Values such as "production" turn up in honest answers, where a mask would change the score.
_SETTING = re.compile(
    r"(?!EVALS_|.*(KEY|TOKEN|SECRET|PASS))(\w*_)?(HOST|PORT|MODEL|REGION|ENV|ENVIRONMENT|STAGE|VERSION|NAME|INDEX)$"
)
_LIFTED = re.compile(r"EVALS_((?:[0-9A-F]{2})+)_")
_LOGIN = re.compile(r"(?<=://)([^/:@]*:)?([^/]+)(?=@)")
_QUERY = re.compile(r"(?<=[?&])([^=&]+)=([^&#]*)")


def variables_in(spec: ModelSpec) -> list[str]:
    """The user's variables that a spec refers to as `${NAME}`."""
    texts = msgspec.json.encode([spec.base_url, spec.headers, spec.args, spec.definition]).decode()
    return [name for name in dict.fromkeys(REFERENCE.findall(texts)) if not _LIFTED.match(name)]


class Keys:
    """Looks variables up in the environment and the key files, and masks each secret that it has handed out."""

    def __init__(self, root: Path, inline: Mapping[str, str] | None = None) -> None:
        self.root = root
        self.inline = dict(inline or {})  # credentials typed straight into a URL or a header
        self._secrets: list[str] = []

    @cached_property
    def files(self) -> list[key_files.KeyFile]:
        return list(key_files.read_all(self.root))

    @cached_property
    def sources(self) -> dict[str, Mapping[str, Any]]:
        """Every place that may hold keys, the winning one first."""
        return {"environment": os.environ} | {file.label: file.values for file in self.files}

    def source_of(self, name: str) -> str | None:
        if os.environ.get(name, "").strip():
            return "environment"
        for file in self.files:
            if file.values.get(name, "").strip():
                return file.label
            for line, text in file.bad_lines.items():  # or a later file's key would quietly stand in for it
                if re.match(rf"(?!\s*#)[^=]*\b{re.escape(name)}\b", text):
                    raise key_files.unreadable(file.label, f"has a line for {name} that can't be read", line)
        return None

    def setting(self, name: str) -> str | None:
        """A value that is no secret, such as a base URL."""
        source = self.source_of(name)
        return str(self.sources[source][name]).strip() if source else self.inline.get(name)

    def get(self, name: str) -> str | None:
        if (value := self.setting(name)) and not _SETTING.match(name):
            self.hide(value)
        return value

    def require(self, name: str) -> str:
        if value := self.get(name):
            return value
        if lifted := _LIFTED.match(name):
            message = f"The credential that was typed into '{bytes.fromhex(lifted[1]).decode(errors='replace')}'"
            advice = "Put it back, or start a new sweep. Write ${NAME} in its place, with NAME in .env."
            raise CallError(Fault.REFUSED, "missing_key", f"{message} is not there now, and is never stored.", advice)
        advice = f"Set {name} in the environment, or add the line {name}=... to the workspace's .env."
        raise CallError(
            Fault.REFUSED, "missing_key", " ".join([f"{name} is not set.", *key_files.ignored_sections()]), advice
        )

    def expand(self, text: str) -> str:
        expanded = REFERENCE.sub(lambda reference: self.require(reference[1]), text)
        if expanded != text and "://" in expanded:  # a service echoes a URL's credentials apart from the URL
            if login := _LOGIN.search(expanded):
                self.hide(login[2])
                for pair in (login[0], f"{login[0]}:"):
                    self.hide(base64.b64encode(unquote(pair).encode(errors="replace")).decode())
            for name, value in _QUERY.findall(expanded):
                if SECRET_NAME.search(name):
                    self.hide(value)
        return expanded

    def hide(self, secret: str) -> None:
        if len(secret) < SHORTEST_SECRET or secret in self._secrets:
            return
        raw, in_json = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
        in_url = (quote(raw), quote(raw, safe=""), quote_plus(raw), unquote(secret))
        spellings = {secret, *in_url, in_json, in_json.replace("/", r"\/"), html.escape(secret)}
        self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)
        if secret.lower().startswith(("bearer ", "basic ", "token ")):
            self.hide(secret.partition(" ")[2])

    def hide_all(self) -> None:
        """For the user's own code, which can read and repeat any key."""
        for secret in self.inline.values():
            self.hide(secret)
        for values in self.sources.values():
            for name, value in values.items():
                if KEY_VARIABLE.search(name) or is_vendor_key(value):
                    self.hide(value.strip())
                elif "://" in value and (login := _LOGIN.search(value)) and is_credential("key", login[2]):
                    self.hide(login[2])  # as in a database's address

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
        if not secret or REFERENCE.search(secret) or "{{" in secret or "}}" in secret:
            return secret
        name = re.sub(r"\W", "_", f"EVALS_{owner.encode().hex()}_{place}", flags=re.ASCII).upper()
        while self.inline.setdefault(name, secret) != secret:  # a header and a parameter may share a name
            name += "_"
        return f"${{{name}}}"

    def lift_url(self, owner: str, url: str) -> str:
        def lift_query(pair: re.Match[str]) -> str:
            name, value = pair.groups()
            is_secret = SECRET_NAME.search(name) or is_vendor_key(value)
            return f"{name}={self.lift(owner, name, value)}" if is_secret else pair[0]

        def lift_login(login: re.Match[str]) -> str:
            user = login[1] or ""
            if is_credential("key", user[:-1]):
                user = self.lift(owner, "user", user[:-1]) + ":"
            return user + self.lift(owner, "password", login[2])

        url = re.sub(r"(?<=://)([^/:@]{8,})(?=:@)", lambda user: self.lift(owner, "user", user[1]), url, count=1)
        return _QUERY.sub(lift_query, url if ":@" in url else _LOGIN.sub(lift_login, url, count=1))

    def lift_header(self, owner: str, name: str, value: str) -> str:
        scheme, space, secret = value.rpartition(" ")
        if scheme.lower() in ("bearer", "basic", "token"):
            return scheme + space + self.lift(owner, name, secret)
        return self.lift(owner, name, value) if SECRET_NAME.search(name) or is_vendor_key(value) else value

    def lift_data(self, owner: str, name: str, value: Any) -> Any:
        """For JSON-like data under `name`, such as a request's body."""
        if isinstance(value, dict):
            return {key: self.lift_data(owner, key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.lift_data(owner, name, item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith(("http://", "https://")):
            return self.lift_url(owner, value)
        return self.lift(owner, name, value) if is_credential(name, value) else value
