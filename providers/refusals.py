"""Decides what an error response means: wait, retry, give up on the request, or stop the model."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from providers import rate_headers
from providers.errors import CallError, Fault

LONGEST_WAIT = 120  # seconds; past this a sweep stops, and is resumed later

_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|_spend_limit_|"
    r"usage_limit_exceeded|credit balance is too low|You have reached your specified|"
    r"PerDay|per[ -]day|limit: 0\b"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key")
_NO_MODEL = re.compile(
    r"model_not_found|model_decommissioned|not a valid model|model \S+ (?:was )?not found", re.IGNORECASE
)
_BAD_PARAM = re.compile(r"unsupported|not supported|deprecated|unrecognized|unknown|not permitted", re.IGNORECASE)


def classify(
    status: int, headers: Mapping[str, str], body: str, key_name: str | None, params: Iterable[str] = ()
) -> CallError:
    wait = rate_headers.retry_after(headers)
    if wait is None and (delay := re.search(r'"retryDelay":\s*"([\d.]+s)"', body)):
        wait = rate_headers.seconds(delay[1])
    fault, code = _kind(status, body, wait, params)
    if headers.get("x-should-retry") == "false" and fault.worth_retrying:
        fault = Fault.REJECTED
    elif headers.get("x-should-retry") == "true" and fault is Fault.REJECTED:
        fault = Fault.TRANSIENT
    message = f"HTTP {status}: {_message(body)}"
    if fault.worth_retrying and wait is not None and wait > LONGEST_WAIT:
        fault, code = Fault.EXHAUSTED, "quota_exhausted"
        message = f"The service asks for a wait of {wait:.0f} s. {message}"
    if code == "auth_failed":
        message = f"The key in {key_name} was refused. {message}" if key_name else f"No key was sent. {message}"
    advice = {
        "auth_failed": f"Put a valid key in {key_name}." if key_name else "Set the model's api_key_env.",
        "model_not_found": "Correct `model` or `base_url` in evals.yaml.",
        "bad_parameter": "Take that setting out of the model's `params`.",
        "redirected": "Set `base_url` to the service's final address; redirects are not followed.",
        "quota_exhausted": "Add credit, or wait until the quota renews.",
    }.get(code)
    return CallError(fault, code, message, advice, retry_after=wait, quotas=rate_headers.quotas(headers))


def _kind(status: int, body: str, wait: float | None, params: Iterable[str]) -> tuple[Fault, str]:
    if status == 402:
        return (Fault.THROTTLED, "rate_limited") if wait else (Fault.EXHAUSTED, "quota_exhausted")
    if status in (400, 403, 429) and _SPENT.search(body):
        return Fault.EXHAUSTED, "quota_exhausted"
    if status == 413 or "Request too large" in body:
        return Fault.REJECTED, "request_too_large"
    if status == 429:
        return Fault.THROTTLED, "rate_limited"
    if status in (408, 498, 503, 504, 529):
        return Fault.OVERLOADED, "overloaded"
    if status == 409 or status >= 500:
        return Fault.TRANSIENT, "server_error"
    if status == 403 and re.search(r"moderation|flagged", body):
        return Fault.REJECTED, "content_filtered"
    if status in (404, 405) or _NO_MODEL.search(body):
        return Fault.REFUSED, "model_not_found"
    if status in (401, 403) or _BAD_KEY.search(body):
        return Fault.REFUSED, "auth_failed"
    if status < 400:
        return Fault.REFUSED, "redirected"
    if _BAD_PARAM.search(body) and any(name in _message(body) for name in params):
        return Fault.REFUSED, "bad_parameter"
    return Fault.REJECTED, "content_filtered" if "content_filter" in body else "bad_request"


def status_within(error: Any) -> int:
    """The status that an error sent inside a 200 stands for."""
    code = error.get("code") if isinstance(error, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        return code
    kinds = {"rate_limit": 429, "insufficient_quota": 429, "overloaded": 529, "invalid_request": 400}
    return next((status for word, status in kinds.items() if word in str(error)), 502)


def _message(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return " ".join(body.split()) or "no body"
    if isinstance(found, list) and found:
        found = found[0]
    for key in ("error", "message"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return found if isinstance(found, str) else json.dumps(found)
