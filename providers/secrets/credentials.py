"""Tells a credential from other text, by its name or by its look.

A false alarm is costly: what is taken for a key is masked in answers before they are scored. So `max_tokens`,
`author` and `keyword` are no secrets, and in a body `sort_key` is one only if its value looks like a key.
"""

import re

MASK = "***"
SHORTEST_SECRET = 8  # masking a placeholder such as "none" would change models' answers
SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|pwd|credentials?|auth|authorization|authentication|signature|cookie|"
    r"(?<![a-z])(sig|pass|pat|jwt))[-_]?\d*$",
    re.IGNORECASE,
)
_SURELY = re.compile(
    r"((api|access|secret|private|auth|bearer|subscription)[-_]?(key|token)|secret|password|authorization)$",
    re.IGNORECASE,
)
_VENDOR_KEY = re.compile(r"(?<![\w-])(sk-|gsk_|hf_|xai-|AIza)(?=[\w-]*[0-9A-Z])[\w-]{12,}", re.ASCII)
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.+/=~-]{12,}", re.ASCII)
# `api_key:VALUE` or `key=VALUE`, as a message may quote a line that lacks its space, and the password in a URL.
_ASSIGNED = re.compile(
    r"((?:key|key[-_]env|token|secret|password)[:=]|authorization:(?:bearer |basic )?|://[^/:@\s]*:(?=[^/\s]*@))"
    r"(?!\$\{)[^\s'\"&@`]{8,}",
    re.IGNORECASE,
)


def is_credential(name: str, value: str) -> bool:
    """For a field of a body, of `params` or of `args`, where most values are no secret."""
    if "${" in value or "{{" in value or len(value) < SHORTEST_SECRET:
        return False
    named = _SURELY.search(name) or (SECRET_NAME.search(name) and _OPAQUE.fullmatch(value))
    return bool(named or _VENDOR_KEY.search(value))


def is_vendor_key(value: str) -> bool:
    return bool(_VENDOR_KEY.search(value))


def is_variable_name(text: str) -> bool:
    """Some keys would pass for names: gsk_…, AIza…, or 32 hexadecimal digits."""
    random = any(len(word) >= 16 and _OPAQUE.fullmatch(word) for word in text.split("_"))
    return text.isascii() and text.isidentifier() and not random and not is_vendor_key(text)


def redacted(message: str) -> str:
    """An error's text without what looks like a key. Never for an answer."""
    return _ASSIGNED.sub(rf"\1{MASK}", _VENDOR_KEY.sub(MASK, message))
