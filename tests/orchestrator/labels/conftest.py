import random

import pytest


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    seeds = random.Random(0)
    monkeypatch.setattr("evalsweep.orchestrator.labels.labelling.token_hex", lambda size: seeds.randbytes(size).hex())
