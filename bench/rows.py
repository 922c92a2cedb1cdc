"""One line of the benchmarks' table."""

from dataclasses import dataclass


@dataclass
class Row:
    scenario: str
    measured: str
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        return f"| {self.scenario} | {self.measured} | {self.target}{'' if self.met else ' **missed**'} |"
