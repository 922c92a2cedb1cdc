import pytest


@pytest.fixture
def quick(monkeypatch):
    """Back-off, and the time that a new service is given, a tenth as long."""
    monkeypatch.setattr("evalsweep.orchestrator.calls.pacing.retries.back_off", lambda failures: 0.01 * failures)
    monkeypatch.setattr("evalsweep.orchestrator.calls.client.WORTH_SAYING", 0.2)
    for name, seconds in {"NEVER_REACHED": 0.3, "NEVER_WORKED": 0.5, "NEVER_ADMITTED": 1}.items():
        monkeypatch.setattr(f"evalsweep.orchestrator.calls.pacing.health.{name}", seconds)
