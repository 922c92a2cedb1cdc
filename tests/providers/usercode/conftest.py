import pytest


@pytest.fixture
def small_pools():
    """Here the pools have their real sizes."""
