"""The lines that decisions rest on, and rounding that never moves a number across one."""

ALPHA = 0.05
NOISE = 1e-12  # scores that differ by less are equal: 0.1 + 0.2 is not above 0.3


def least_p_value(differences: int) -> float:
    """The p-value of this many differences that all go one way, which no other outcome gets under."""
    return min(1.0, 2.0 ** (1 - differences))


def rounded(value: float, places: int = 6) -> float:
    """A small value keeps three digits, and so its sign."""
    return round(value, places) if abs(value) >= 10 ** (2 - places) else float(f"{value:.3g}") + 0.0


def beside(value: float, line: float, digits: int = 3) -> str:
    """The value in as few digits as leave it on its own side of `line`."""
    for more in range(digits, 17):
        shown = float(text := f"{value:.{more}g}")
        if (shown < line, shown > line) == (value < line, value > line):
            return text
    return repr(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
