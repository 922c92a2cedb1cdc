"""The API in a real Jupyter kernel."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")  # Jupyter's own deprecations

SET_UP = """
import asyncio, evalsweep
rows = [{"input": f"q{n}", "expected": f"q{n}"} for n in range(4)]
def app(messages, case):
    print("asked", case["input"])
    return case["input"]
async def slow(messages, case):
    print("waiting", flush=True)
    await asyncio.sleep(1)
    return case["input"]
"""


@pytest.fixture
def cell(evals):
    from jupyter_client import KernelManager

    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=str(evals.root))
    client = manager.blocking_client()
    client.start_channels()

    def run(code, interrupt_at=None):
        """The cell's outputs, by kind."""
        outputs = {}

        def keep(message):
            outputs.setdefault(message["msg_type"], []).append(message["content"])
            if interrupt_at and message["msg_type"] == "stream" and len(outputs["stream"]) == interrupt_at:
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=keep, timeout=120, stop_on_error=False)
        return outputs

    try:
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook_shows_progress_prints_and_a_table_and_can_interrupt(cell):
    cell(SET_UP)
    for call in ("evalsweep.run", "await evalsweep.arun"):
        outputs = cell(f"{call}(cases=rows, models=app)")
        bars = [update["data"]["text/html"] for update in outputs["update_display_data"]]
        assert ('<progress value="0" max="4">' in bars[0], "app: 4 of 4" in bars[-2], bars[-1]) == (True, True, "")
        assert "".join(stream["text"] for stream in outputs["stream"]).count("asked") == 4
        assert "<td>1.000</td>" in outputs["execute_result"][0]["data"]["text/html"]

        outputs = cell(f"{call}(cases=rows, models=slow, concurrency=1)", interrupt_at=1)
        assert outputs["error"][0]["ename"] in ("KeyboardInterrupt", "CancelledError")
        shown = cell("run = evalsweep.load('latest'); run.status, run.passed")["execute_result"][0]
        assert shown["data"]["text/plain"] == "('interrupted', 1)"
