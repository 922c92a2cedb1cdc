import gc
import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.browser import CHROMIUM, Browser
from tests.support.driver import Driver
from tests.support.platforms import WINE
from tests.support.server import Server

pytest.register_assert_rewrite("tests.support.crossing")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_OUTSIDE = re.compile(r"_API_KEY$|_BASE_URL$|_ENDPOINT$|_API_VERSION$|_PROXY$|^EVALS_|^DASK_|^GITHUB_", re.IGNORECASE)

# The clouds' libraries get made-up credentials. Should one search for others all the same, it finds none and stays on
# loopback. This is done before any test imports them, which is when google-auth reads it.
for _name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_EC2_METADATA_SERVICE_ENDPOINT="http://127.0.0.1:9",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
)

# Under nohup or `&` these are ignored, and a child would inherit that. It does not inherit a handler.
for _number in signal.Signals:
    if _number.name in ("SIGHUP", "SIGINT") and signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *ignored: None)

os.environ["OMP_NUM_THREADS"] = "1"  # or the threads of numpy would spin on cores that other tests need
if WINE:  # it refuses these options, which Anthropic's SDK sets wherever Python names them
    del socket.TCP_KEEPCNT, socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL

gc.set_threshold(20_000)  # as the program does


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests wait for about a third of their time, on deadlines, back-off and the disk."""
    return (yield) + 2


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group goes to one worker, and before the rest. So one Chromium is started."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search every library that some test imports


@pytest.fixture
def small_pools(monkeypatch):
    """Two children for a user's function, since each is a start of Python. The tests of pools override this."""
    import evalsweep.orchestrator.api.inputs  # noqa: F401 (it copies the real size, for threads)

    monkeypatch.setattr("evalsweep.orchestrator.execution.tools.CHILDREN", 2)
    monkeypatch.setattr("evalsweep.orchestrator.scoring.scorers.code.CHILDREN", 2)
    monkeypatch.setattr("evalsweep.providers.usercode.apps.MOST_CHILDREN", 2)


@pytest.fixture
def evals(tmp_path, monkeypatch, small_pools):
    """An empty workspace as the current folder, with no key, address or proxy of the machine's own."""
    for name in filter(_OUTSIDE.search, list(os.environ)):
        monkeypatch.delenv(name)
    for folder in ("home", "workspace"):
        (tmp_path / folder).mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for a command's `python`
    monkeypatch.chdir(tmp_path / "workspace")
    return Driver(tmp_path / "workspace")


@pytest.fixture(scope="session")
def _demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    Driver(folder)("demo --dir", folder)
    return folder


@pytest.fixture
def demo(evals, _demo_folder):
    """`evals`, in a copy of what `evals demo` makes."""
    shutil.copytree(_demo_folder, evals.root, dirs_exist_ok=True)
    return evals


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with Browser(tmp_path_factory.mktemp("chromium")) as running:
        yield running


@pytest.fixture
def viewer(evals):
    from tests.support.viewer import Viewer  # slow to load

    with Viewer(evals.root) as running:
        yield running


@pytest.fixture
def served(evals, server):
    """The server, as the workspace's only model, `m`."""
    evals.models(m=server.model())
    return server
