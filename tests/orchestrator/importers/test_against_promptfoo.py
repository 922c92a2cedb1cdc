"""Imported suites give the verdicts, and send the requests, that were recorded from promptfoo 0.126.0."""

import json
import shutil

import pytest

from tests.support import promptfoo
from tests.support.driver import needs_node

pytestmark = needs_node


@pytest.mark.parametrize("name", sorted(path.name for path in promptfoo.SUITES.iterdir()))
def test_a_suite_behaves_as_it_does_in_promptfoo(evals, server, monkeypatch, name):
    shutil.copytree(promptfoo.SUITES / name, evals.root, dirs_exist_ok=True)
    for variable, value in promptfoo.environment(server).items():
        monkeypatch.setenv(variable, value)
    _, got = promptfoo.ours(evals, server)
    recorded = json.loads((evals.root / "recorded.json").read_bytes())
    assert got["verdicts"] == recorded["verdicts"]
    assert got["requests"] == recorded["requests"]
