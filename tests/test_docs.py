"""Runs the manual. Each page starts in the workspace of `evals demo`, and its fenced blocks are taken in order:
`sh` and `py` are run, one marked `file=PATH` is written there, and `bash` and `python` are left alone."""

import re
from pathlib import Path

import pytest

from tests.support.shell import bash

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if "```sh\n" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(evals, page):
    evals("demo --dir .")
    names = {}
    for language, path, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if path:
            evals.write(path, text)
        elif language == "py":
            exec(text, names)
        elif language == "sh":
            status, printed = bash(evals, text)
            assert status == 0, (text, printed[-1600:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
