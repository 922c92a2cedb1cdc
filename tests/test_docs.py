"""Runs the manual. Each page starts in the workspace of `evals demo`, and its fenced blocks are taken in order:
`sh` is run, one marked `file=PATH` is written there, and `bash` is left alone as it needs a real service."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.driver import PROGRAM

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if "```sh\n" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(evals, page):
    evals("demo --dir .")
    environment = os.environ | {"PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, path, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if path:
            evals.write(path, text)
        elif language == "sh":
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", text], env=environment, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, (text, done.stdout[-800:], done.stderr[-800:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
