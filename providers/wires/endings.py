"""What each finish reason means. There is one list for all formats, since gateways pass other vendors' words on."""

from typing import Any

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.wires.fields import optional_text

_WORDS = {
    "stop": "stop end_turn stop_sequence eos eos_token",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded continuation "
    "max_messages reasoning_deadline_exceeded",
    "tool_calls": "tool_calls tool_use function_call",
    "content_filter": "content_filter content_filtered refusal guardrail_intervened safety recitation blocklist "
    "prohibited_content spii language escalation model_armor image_safety image_prohibited_content image_recitation",
}
_WORDS_OF_NO_ANSWER = {
    # The model's own doing. Asking again until it does better would flatter it.
    Fault.REJECTED: "malformed_function_call malformed_tool_use malformed_model_output unexpected_tool_call "
    "too_many_tool_calls schema_enforcement_failed missing_thought_signature no_image "
    "pause_turn compaction steered queued",
    Fault.TRANSIENT: "other image_other finish_reason_unspecified malformed_response server_timeout "
    "insufficient_system_resource",
    Fault.REFUSED: "pup_limited_disabled",
}
USUAL = tuple(_WORDS)
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_FAULTS = {word: fault for fault, words in _WORDS_OF_NO_ANSWER.items() for word in words.split()}


def _word(reason: str) -> str:
    return reason.rpartition(":")[2].strip().lower()  # Gemini's Chat endpoint writes `content_filter: RECITATION`


def meaning(given: Any) -> str | None:
    """One of `USUAL`, or the service's own word where that is unknown. Raises `CallError` if it means no answer."""
    if not (reason := optional_text(given)):
        return None
    if fault := _FAULTS.get(_word(reason)):
        message = f"The reply is no answer: it ended with '{reason}'."
        raise CallError(fault, "no_answer", message, "See what the service's manual says of that.", maybe_billed=True)
    return _MEANINGS.get(_word(reason), reason)


def was_misread(stored: str | None) -> bool:
    """Whether a cached reply's finish reason shows that it was stored before that reason had a meaning."""
    return bool(stored and stored not in USUAL and (_word(stored) in _FAULTS or _word(stored) in _MEANINGS))
