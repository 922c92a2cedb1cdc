"""Proves to a vendor's service who is asking: with a key, a command's token, or an AWS signature.

Credentials come from named variables and from `api_key_command` alone. No cloud library is left to search for them,
since such a search ends at a metadata address.
"""

import re
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.key_command import KeyCommand, Token
from evalsweep.providers.http.transport import HttpClient, HttpRequest, HttpResponse
from evalsweep.providers.records import ModelSpec
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import AWS_KEY_ID, VENDORS, key_name_for, wire_name

_OAUTH_TOKEN = re.compile(r"ya29\..*|eyJ[\w-]*\.[\w-]*\.[\w-]*")  # Google's, and any JWT
_AZURE_KEY = re.compile(r"[0-9a-fA-F]{32}|[A-Za-z0-9]{84}")
_OTHER_WAYS = {
    "bedrock": "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a profile, give the "
    "model `api_key_command: aws configure export-credentials`.",
    "vertex": "Give the model `api_key_command: gcloud auth print-access-token`, or set GOOGLE_OAUTH_ACCESS_TOKEN. "
    "Gemini also takes a key in GOOGLE_API_KEY.",
}


class Authorizer:
    """Sends one model's requests with its credentials. Making it runs nothing and contacts nothing."""

    def __init__(self, spec: ModelSpec, keys: Keys, host: str, usual: dict[str, str]) -> None:
        self.spec, self.vendor = spec, VENDORS[spec.provider]
        self.key_name = key_name_for(spec, host, keys)
        self.command = (
            KeyCommand(spec.api_key_command, keys, spec.provider == "bedrock") if spec.api_key_command else None
        )
        self._aws: tuple[str, ...] = ()
        own = {name.lower(): keys.expand(value) for name, value in spec.headers.items()}
        if not spec.api_key_env and own.keys() & {"authorization", self.vendor.key_header}:
            self.key_name = None
        self.headers = usual | (self._from_variables(self.key_name, keys) if self.key_name else {}) | own
        for name, value in [*self.headers.items(), ("authorization", "".join(self._aws))]:
            if not (name + value).isascii() or not (name + value).isprintable():
                message = f"The header {name} holds a line break or a character that is not ASCII."
                advice = f"Check {'the headers' if name in own else self.key_name} for a pasting mistake."
                raise CallError(Fault.REFUSED, "invalid_model", message, advice)

    def _from_variables(self, name: str, keys: Keys) -> dict[str, str]:
        if not keys.get(name) and not self.spec.api_key_env and self.spec.provider in _OTHER_WAYS:
            raise CallError(Fault.REFUSED, "missing_key", "No credentials are set.", _OTHER_WAYS[self.spec.provider])
        if self.spec.provider != "bedrock" or name != AWS_KEY_ID:
            return self._key_header(keys.require(name))
        self._aws = (keys.require(name), keys.require("AWS_SECRET_ACCESS_KEY"), keys.get("AWS_SESSION_TOKEN") or "")
        _check_can_sign(self.spec)
        return {}

    def _key_header(self, key: str) -> dict[str, str]:
        """Services that take both a key and an OAuth token want each in a header of its own."""
        if self.spec.provider == "vertex":
            is_named_key = (self.key_name or "").endswith("KEY") and not _OAUTH_TOKEN.fullmatch(key)
            is_token = wire_name(self.spec) != "gemini" or not (is_named_key or key.startswith(("AIza", "AQ.")))
        elif self.spec.provider == "azure":
            is_token = bool(self.command and not _AZURE_KEY.fullmatch(key))
        else:
            is_token = bool(self.command and _OAUTH_TOKEN.fullmatch(key))
        if is_token or not self.vendor.key_header:
            return {"authorization": f"Bearer {key}"}
        return {self.vendor.key_header: key}

    async def open(self, http: HttpClient, request: HttpRequest) -> HttpResponse:
        """`request` has the `headers`, to which is added what changes from one attempt to the next."""
        if self.command:
            return await self.command.open(partial(self._open_with, http, request))
        return await (self._open_with(http, request, self._aws) if self._aws else http.open(request))

    async def _open_with(self, http: HttpClient, request: HttpRequest, token: Token) -> HttpResponse:
        proof = self._key_header(token) if isinstance(token, str) else _signature(self.spec, request, token)
        return await http.open(request._replace(headers={**request.headers, **proof}))

    async def aclose(self) -> None:
        if self.command:
            await self.command.aclose()


def _check_can_sign(spec: ModelSpec) -> None:
    if not find_spec("botocore"):
        advice = "Run `pip install 'evalsweep[aws]'` where evals is installed, or use AWS_BEARER_TOKEN_BEDROCK."
        raise CallError(Fault.REFUSED, "missing_extra", "Signing with AWS credentials needs the extra `aws`.", advice)
    if not spec.region:
        raise CallError(Fault.REFUSED, "invalid_model", "It has no region.", "Set the model's `region`, or AWS_REGION.")


def _signature(spec: ModelSpec, request: HttpRequest, credentials: Sequence[str]) -> dict[str, str]:
    """The headers of Signature Version 4."""
    _check_can_sign(spec)
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    signed = AWSRequest(request.method, str(request.url), dict(request.headers), request.body)
    SigV4Auth(Credentials(*credentials), "bedrock", spec.region).add_auth(signed)
    return {name.lower(): value for name, value in signed.headers.items()}
