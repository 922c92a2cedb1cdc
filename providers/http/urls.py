"""Reads and builds URLs. Escapes are sent as they were written, since a signed link depends on its exact bytes."""

import ipaddress
import re
from collections.abc import Mapping
from string import punctuation
from urllib.parse import parse_qs, quote, urlencode, urljoin

from yarl import URL

from evalsweep.providers.errors import CallError, Fault

LONGEST_URL = 2**16
_PARTS = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*):)?"
    r"(?://(?:(?P<login>[^/?#]*)@)?(?P<host>\[[^/?#]*\]|[^:/?#]*):?(?P<port>[^/?#]*))?"
    r"(?P<path>[^?#]*)(?P<query>[^#]*)(?P<fragment>.*)"
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SAFE_IN_QUERY = re.sub(r'["<>]', "", punctuation)
_SAFE_IN_PATH = re.sub(r"[`{}]", "", _SAFE_IN_QUERY)


def parse_url(text: str) -> URL:
    """A configured address. Raises `CallError` unless it is a whole http or https URL."""
    try:
        url = to_url(text)
        whole = url.scheme in _DEFAULT_PORTS and url.host
    except ValueError:
        whole = False
    if not whole:
        advice = "Give a whole URL, such as http://127.0.0.1:8000/v1."
        raise CallError(Fault.REFUSED, "invalid_url", "The address is not an http or https URL.", advice)
    return url


def to_url(text: str, base: URL | None = None) -> URL:
    """Any URL or, with `base`, a link from there. Raises `ValueError` for one that can't be sent."""
    return URL(_encoded(urljoin(str(base), _encoded(text)) if base else text), encoded=True)


def with_path(url: URL, path: str, query: Mapping[str, str] | None = None) -> URL:
    """Another address on the same host. It keeps the URL's own query, apart from the names in `query`."""
    pairs = url.raw_query_string
    if query:
        pairs = urlencode(parse_qs(pairs, keep_blank_values=True) | dict(query), doseq=True)
    return to_url(f"{url.scheme}://{url.raw_authority}{path}?{pairs}")


def host_and_port(url: URL) -> str:
    """What may be shown of an address: it has no login, path or query."""
    return url.raw_authority.rpartition("@")[2]


def _encoded(text: str) -> str:
    if len(text) > LONGEST_URL:
        raise ValueError("URL too long")
    if control := _CONTROL.search(text):
        raise ValueError(f"Invalid non-printable ASCII character in URL, {control[0]!r} at position {control.start()}.")
    parts = _PARTS.fullmatch(text)
    assert parts  # every part is optional
    scheme, path = (parts["scheme"] or "").lower(), parts["path"]
    start = f"{scheme}:" if scheme else ""
    if parts["host"] is not None:
        login = f"{quote(parts['login'], safe='%:')}@" if parts["login"] else ""
        start += f"//{login}{_host(parts['host'])}{_port(parts['port'], scheme)}"
        path = _without_dots(path)
    return start + quote(path, _SAFE_IN_PATH) + quote(parts["query"] + parts["fragment"], _SAFE_IN_QUERY)


def _host(name: str) -> str:
    if name.startswith("["):
        ipaddress.IPv6Address(name[1:-1])
        return name
    if re.fullmatch(r"\d+(\.\d+){3}", name):
        ipaddress.IPv4Address(name)
    return URL.build(host=name).raw_authority


def _port(written: str, scheme: str) -> str:
    if not written or (port := int(written)) == _DEFAULT_PORTS.get(scheme):
        return ""
    if not 0 <= port < 2**16:
        raise ValueError(f"Invalid port: {port}")
    return f":{port}"


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/".join(["", *kept])
