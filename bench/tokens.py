"""Measures what an agent reads at each step, in the demo workspace. Run it as `python -m bench.tokens`."""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.support.agent_steps import STEPS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "agents.md"
QUOTED = re.compile(r"(?<=<!-- tokens -->\n).*?(?=<!-- /tokens -->)", re.DOTALL)
BYTES_A_TOKEN = 3  # for the estimate: JSON is denser in tokens than prose


def printed(folder: str, line: str, status: int = 0) -> bytes:
    """Standard output and standard error, as an agent's shell shows both."""
    command = [sys.executable, "-m", "evalsweep", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if done.returncode != status:
        sys.exit(f"`evals {line}` exited {done.returncode}: {done.stdout[-500:].decode(errors='replace')}")
    return done.stdout


def counter(name: str | None) -> tuple[Callable[[bytes], int], str]:
    """A way to count tokens, and the sentence that names it."""
    if name is None:
        return lambda text: round(len(text) / BYTES_A_TOKEN), f"Tokens are estimated, at {BYTES_A_TOKEN} bytes each."
    try:
        from tokenizers import Tokenizer
    except ImportError:
        sys.exit("--tokenizer needs `pip install 'tokenizers>=1'`.")
    tokenizer = (Tokenizer.from_file if Path(name).is_file() else Tokenizer.from_pretrained)(name).compile()
    sentence = f"Tokens are counted with the tokenizer `{name}`; other models' counts differ."
    return lambda text: len(tokenizer.encode(text.decode(), add_special_tokens=False).ids), sentence


def table(tokenizer: str | None) -> str:
    count, sentence = counter(tokenizer)
    lines = ["| Step | `evals …` | Bytes | Tokens |", "|---|---|--:|--:|"]
    with tempfile.TemporaryDirectory() as folder:
        printed(folder, "demo --dir .")
        runs = json.loads(printed(folder, "query runs"))["data"]
        for step in STEPS:
            text = printed(folder, step.filled(runs), step.status)
            lines.append(f"| {step.name} | `{step.line}` | {len(text):,} | {count(text):,} |")
    return "\n".join([*lines, "", sentence, ""])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", help="a tokenizer.json, or a model's name on Hugging Face; else an estimate")
    parser.add_argument("--write", action="store_true", help="put the table into docs/agents.md")
    options = parser.parse_args(argv)
    measured = table(options.tokenizer)
    print(measured, end="")
    if options.write:
        PAGE.write_text(QUOTED.sub(lambda _: measured, PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
