"""A real model behind a real server: SmolLM2-135M-Instruct in llama.cpp, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.driver import until

HERE = Path(__file__).parent
STORE = HERE.parents[1] / ".real"


@pytest.fixture(scope="session")
def llama_server():
    if found := shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server"):
        return found
    pytest.fail("Install llama.cpp, and put llama-server on PATH or its path in LLAMA_SERVER.", pytrace=False)


@pytest.fixture(scope="session")
def model_file(llama_server):
    """Asks for the server first, so that nothing is downloaded in vain."""
    if ready := os.environ.get("EVALS_TEST_GGUF"):
        assert Path(ready).is_file(), f"EVALS_TEST_GGUF names no file: {ready}"
        return Path(ready).resolve()
    target = STORE / "smol-135M.gguf"
    if not target.exists():
        python = STORE / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        subprocess.run([sys.executable, "-m", "venv", STORE / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "huggingface_hub", "gguf"], check=True)
        subprocess.run([python, HERE / "build_model.py", target], check=True)
    return target


@pytest.fixture(scope="session")
def llama(llama_server, model_file, tmp_path_factory):
    """The address of a server whose one model is `smol`."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "server.log"
    options = f"--alias smol --host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 2 --threads 1 --offline".split()

    def is_ready():
        assert process.poll() is None, log.read_text(errors="replace")[-2000:]
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with log.open("wb") as output:
        files = ["--model", model_file, "--jinja", "--chat-template-file", HERE / "tools.jinja"]
        process = subprocess.Popen([llama_server, *files, *options], stdout=output, stderr=output)
    try:
        until(is_ready, 180)
        yield url
    finally:
        process.kill()  # it can ignore a gentler signal, and holds nothing worth saving
        process.wait()
