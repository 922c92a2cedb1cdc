import pytest

from tests.support.wires import KEY


@pytest.fixture
def vendor_keys(evals, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GEMINI", "AZURE_OPENAI"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
