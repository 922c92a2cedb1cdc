"""Runs the manual. Each page starts in the workspace of `evals demo`, and its fenced blocks are taken in order:
`sh` and `py` are run, one under the line "In `PATH`:" is written there, and any other is left alone."""

import re
from pathlib import Path

import pytest

from tests.support.shell import bash

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(?:In `(\S+)`:\n)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if "```sh\n" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(evals, demo, page):
    names = {}
    for path, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if path:
            evals.write(path, text)
        elif language == "py":
            exec(text, names)
        elif language == "sh":
            status, printed = bash(evals, text)
            assert status == 0, (text, printed[-1600:])


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
