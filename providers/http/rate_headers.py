"""Reads rate limits and wait hints from response headers."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC

from evalsweep.providers.records import Quota

_DURATION = re.compile(r"([\d.]+)(ms|s|m|h|d|)")
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}
_UNITS = {
    "project-requests": "requests",
    "project-tokens": "tokens",
    "req-minute": "requests",  # Mistral's
    "tokens-minute": "tokens",
}
_LONGEST_MINUTE = 90  # a limit that takes longer to refill is not per minute


def quotas(headers: Mapping[str, str], daily_requests: bool = False) -> list[Quota]:
    """`headers` must have lower-case names."""
    found: dict[str, Quota] = {}
    for name, limit in headers.items():
        if name.startswith("x-ratelimit-limit-"):
            unit = name.removeprefix("x-ratelimit-limit-")
            remaining = headers.get(f"x-ratelimit-remaining-{unit}")
            # Azure's reset is in seconds or in milliseconds, but the period beside it is always in seconds.
            stated = _number(headers.get(f"x-ratelimit-renewalperiod-{unit}"))
            reset = None if stated else seconds(headers.get(f"x-ratelimit-reset-{unit}", ""))
        elif name.startswith("anthropic-ratelimit-") and name.endswith("-limit"):
            unit = name.removeprefix("anthropic-ratelimit-").removesuffix("-limit")
            remaining, reset, stated = headers.get(f"anthropic-ratelimit-{unit}-remaining"), None, None
        else:
            continue
        size, left, unit = _number(limit), _number(remaining), _UNITS.get(unit, unit)
        if not size or left is None or unit not in ("requests", "tokens", "input-tokens", "output-tokens"):
            continue  # Azure sends -1 or 0 for "unknown"
        slow = reset is not None and reset > _LONGEST_MINUTE and left < size
        period = stated or (86400 if daily_requests and unit == "requests" else 60)
        quota = Quota(unit, (size - left) / reset if reset and slow and period == 60 else size / period, left)
        if not 0 < quota.per_second < math.inf:
            continue  # no limit is that slow, and the limiter divides by it
        if unit not in found or quota.per_second < found[unit].per_second:  # a project's limit, or its owner's
            found[unit] = quota
    if "input-tokens" in found:
        found.pop("tokens", None)  # it only repeats the tighter of input and output
    return list(found.values())


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    hint = headers.get("retry-after", "")
    if (wait := _number(hint)) is not None:
        return wait
    from email.utils import parsedate_to_datetime  # slow to import, and only an error needs it

    try:
        date = parsedate_to_datetime(hint)
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def seconds(duration: str) -> float | None:
    """Reads `20ms`, `6m0s` or a bare number of seconds."""
    parts = _DURATION.findall(duration)
    return sum((_number(amount) or 0) * _SECONDS[unit] for amount, unit in parts) if parts else None


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
