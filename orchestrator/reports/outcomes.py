"""A run's or a sweep's `status` in words for people, who would take a bare "passed" or "failed" for its gate."""

from evalsweep.providers.records import Json


def status_in_words(row: Json) -> str:
    """`row` has a `status`, and may have the counts `passed` and `failed`."""
    status, passed, failed = row["status"], row.get("passed"), row.get("failed")
    if status not in ("passed", "failed"):
        return str(status)
    if passed is None or failed is None:
        return "finished"
    if failed:
        return f"{failed:,} of {passed + failed:,} failed"
    return f"{passed:,} of {passed:,} passed" if passed else "nothing scored"


def for_people(row: Json) -> Json:
    """The row, with its status in words if it has one."""
    return row | {"status": status_in_words(row)} if row.get("status") in ("passed", "failed") else row


def split_note(split: str, prompts_tried: int | None) -> str:
    """Which cases a score is of, and how far trying prompts on them has used them up."""
    if not prompts_tried:
        return f"Scores are on the split '{split}'."
    tried = "1 prompt version has" if prompts_tried == 1 else f"{prompts_tried:,} prompt versions have"
    flattered = " The best of several tends to score too high." * (prompts_tried > 1)
    return f"Scores are on the split '{split}', on which {tried} been tried.{flattered}"
