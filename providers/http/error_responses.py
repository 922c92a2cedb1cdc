"""Decides what an error response means: wait, retry, give up on the request, or stop the model."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http import rate_headers
from evalsweep.providers.records import CAP_NAMES, as_text

_DAY = 86400  # seconds. Whether a shorter wait is too long is for the caller to say
_LONGEST_BODY = 20_000  # characters that are searched and shown

_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|_spend_limit_|"
    r"usage_limit_exceeded|credit balance is too low|You have reached your specified"
)
_DAILY = re.compile(r"PerDay|per[ -]day")
_NO_QUOTA = re.compile(r"limit: 0(?![.,]?\d)")  # Gemini's way to say that the plan has none
_TOKEN_LIMIT = re.compile(r"input_token_count, limit: (\d{1,15})")  # Gemini's
_WAIT = re.compile(
    r'(?:"retryDelay":\s*"|(?:try again|retry) (?:in|after) )((?:[\d.]+(?:ms|[smh]| second))+)', re.IGNORECASE
)
_RESET = re.compile(r'"X-RateLimit-Reset":\s*"?(\d{13})', re.IGNORECASE)  # OpenRouter's, in epoch milliseconds
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|Incorrect API key")
_NO_MODEL = re.compile(
    r"model_not_found|model_decommissioned|DeploymentNotFound|not a valid model|invalid model|"
    r"model \S+ (?:was |is )?not found|model identifier is invalid|on-demand throughput isn.+t supported",
    re.IGNORECASE,
)
_BAD_PARAM = re.compile(
    r"unsupported|not support|deprecated|unrecognized|unknown|not permitted|not allowed|cannot both|"
    r"invalid (?:type|value|')|must be|should be|range|maximum allowed|supports at most",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context.(?:length|size|window|limit)|(?:prompt|input|messages) is too long|input token count|"
    r"too_many_prompt_tokens",
    re.IGNORECASE,
)
_OTHER_API = re.compile(r"(?:use|supported in) (?:the )?/?v1/responses", re.IGNORECASE)
_STATUS_OF = {
    "rate_limit|insufficient_quota|resource_exhausted": 429,
    "overloaded|unavailable": 529,
    "image|residency": 400,  # before the rest, as image_file_not_found is about one request
    "authentication|invalid_api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid|context_length|content_filter|policy": 400,
}


def classify(
    status: int, headers: Mapping[str, str], body: str, key_name: str | None, params: Iterable[str] = ()
) -> CallError:
    message_text, body = _message(body)[:_LONGEST_BODY], body[:_LONGEST_BODY]
    wait = rate_headers.retry_after(headers)
    if wait is None and status in (429, 503) and "PerDay" not in body:  # Gemini's hint leaves out its daily quotas
        wait = _wait_within(body)
    fault, code = _kind(status, body, message_text, wait) or _kind_of_bad_request(body, message_text, params)
    if headers.get("x-should-retry") == "false" and fault.worth_retrying:
        fault = Fault.REJECTED
    elif headers.get("x-should-retry") == "true" and fault in (Fault.REJECTED, Fault.REFUSED):
        fault = Fault.TRANSIENT
    message = f"HTTP {status}: {message_text}"
    if fault.worth_retrying and wait is not None and wait >= _DAY:
        fault, code = Fault.EXHAUSTED, "quota_exhausted"
        message = f"The service asks for a wait of {wait:.0f} s. {message}"
    if code == "auth_failed":
        message = f"The key in {key_name} was refused. {message}" if key_name else f"No key was sent. {message}"
    advice = {
        "auth_failed": f"Put a valid key in {key_name}." if key_name else "Set the model's api_key_env.",
        "model_not_found": "Correct `model` or `base_url` in evals.yaml.",
        "bad_parameter": "Set the model's `api: responses`."
        if _OTHER_API.search(message_text)
        else "Correct that setting in the model's `params`, or take it out.",
        "request_too_large": "Shorten the prompt, or lower max_tokens.",
        "invalid_proxy": "Give the proxy's login in HTTP_PROXY, as http://USER:PASSWORD@HOST:PORT.",
        "redirected": "Set `base_url` to the service's final address; redirects are not followed.",
        "quota_exhausted": "Add credit, or wait until the quota renews.",
    }.get(code)
    quotas, gateway_gave_up = rate_headers.quotas(headers), status in (504, 524)
    error = CallError(fault, code, message, advice, retry_after=wait, quotas=quotas, maybe_billed=gateway_gave_up)
    if status == 429 and (limit := _TOKEN_LIMIT.search(body)):
        error.token_limit = int(limit[1])
    return error


def blames_model(body: str, model: str) -> bool:
    """Whether a 404 is about the model, and not about the address."""
    return bool(_NO_MODEL.search(body) or re.search(rf'"param":\s*"model"|\b[Mm]odel\W+{re.escape(model)}(?!\w)', body))


def _wait_within(body: str) -> float | None:
    if reset := _RESET.search(body):
        return max(0.0, int(reset[1]) / 1000 - time.time())
    hint = _WAIT.search(body)
    return hint and rate_headers.seconds(hint[1])


def _kind(status: int, body: str, message_text: str, wait: float | None) -> tuple[Fault, str] | None:
    if status == 402:
        return (Fault.EXHAUSTED, "quota_exhausted") if wait is None else (Fault.THROTTLED, "rate_limited")
    if status == 413 or message_text.startswith("Request too large"):
        return Fault.REJECTED, "request_too_large"
    if status == 403 and re.search(r"moderation|flagged", body):
        return Fault.REJECTED, "content_filtered"
    if status in (400, 403, 429) and _SPENT.search(body):
        return Fault.EXHAUSTED, "quota_exhausted"
    if status == 429 and (_NO_QUOTA.search(body) or (wait is None and _DAILY.search(body))):
        return Fault.EXHAUSTED, "quota_exhausted"
    if status == 429:
        return Fault.THROTTLED, "rate_limited"
    if status in (408, 498, 503, 504, 524, 529):
        return Fault.OVERLOADED, "overloaded"
    if status in (409, 424) or status >= 500:
        return Fault.TRANSIENT, "server_error"
    if status < 400:
        return Fault.REFUSED, "redirected"
    if status == 407:
        return Fault.REFUSED, "invalid_proxy"
    if _OTHER_API.search(message_text):
        return Fault.REFUSED, "bad_parameter"
    if status in (404, 405) or _NO_MODEL.search(body):
        return Fault.REFUSED, "model_not_found"
    if status in (401, 403) or _BAD_KEY.search(body):
        return Fault.REFUSED, "auth_failed"
    return None


def _kind_of_bad_request(body: str, message_text: str, params: Iterable[str]) -> tuple[Fault, str]:
    """A fault in the model's `params` would fail every request, so it stops the model."""
    if _TOO_LONG.search(body):
        return Fault.REJECTED, "request_too_large"
    if '"tool_use_failed"' in body:  # its message quotes the model's arguments, which may be named like a param
        return Fault.REJECTED, "bad_request"
    names = {*params, *(CAP_NAMES if {*params} & {*CAP_NAMES} else ())}
    named = {_plain(word) for word in re.findall(r"\w+", message_text)} & {*map(_plain, names)}
    if named - {"tools", "system", "user"} and _BAD_PARAM.search(message_text):  # those words fit any one request too
        return Fault.REFUSED, "bad_parameter"
    return Fault.REJECTED, "content_filtered" if re.search("content_filter|content_policy", body) else "bad_request"


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def status_within(error: Any) -> int:
    """The status that an error sent inside a 200 stands for."""
    fields = error if isinstance(error, dict) else {"code": error}
    if re.fullmatch(r"[45]\d\d", code := str(fields.get("code")), re.ASCII):
        return int(code)
    kinds = f"{code} {fields.get('type')} {fields.get('status')}".lower()
    return next((status for words, status in _STATUS_OF.items() if re.search(words, kinds)), 502)


def _message(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return " ".join(body.split()) or "no body"
    if isinstance(found, list) and found:
        found = found[0]
    raw = None
    for key in ("error", "message", "Message", "detail"):
        if isinstance(found, dict):
            if isinstance(metadata := found.get("metadata"), dict):  # OpenRouter's place for what its provider said
                raw = metadata.get("raw")
            found = found.get(key) or found
    message = found if isinstance(found, str) else json.dumps(found)
    return f"{message}: {_message(as_text(raw))}" if raw else message
