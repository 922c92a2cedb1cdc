import shutil

import pytest


@pytest.fixture
def clone(evals, request):
    """The workspace of the frozen format that the test's module names as `FIXTURES`."""
    shutil.copytree(request.module.FIXTURES / "workspace", evals.root, dirs_exist_ok=True)
    return evals


@pytest.fixture
def stored(clone, request):
    """The same, with its store."""
    shutil.copytree(request.module.FIXTURES / "store", clone.root / ".evals")
    return clone
