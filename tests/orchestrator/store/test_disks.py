"""Full and read-only disks, damaged files, and what killed processes leave behind."""

import base64
import json
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from evalsweep.orchestrator.store import folders
from tests.support.driver import until

RUN = "run --use-case u"


def mount(*words):
    return subprocess.run(["mount", *map(str, words)], capture_output=True, check=False).returncode == 0


@pytest.fixture
def disk(evals, monkeypatch):
    """The workspace is on a disk of 4 MB, which also holds the temporary folder."""
    if not (shutil.which("mount") and mount("-t", "tmpfs", "-o", "size=4m", "none", evals.root)):
        pytest.skip("needs the right to mount a tmpfs")
    monkeypatch.chdir(evals.root)
    (evals.root / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(evals.root / "tmp"))
    yield evals.root
    subprocess.run(["umount", "--lazy", evals.root], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


def test_replies_in_flight_when_the_disk_fills_are_not_bought_again(disk, evals, served):
    evals.use_case(12)
    full = threading.Event()
    served.respond = lambda request: full.wait(60) and request.prompt + " " * 20_000
    process = evals.start(f"{RUN} --concurrency 4")
    until(lambda: len(served.seen) == 4)
    fill(disk)
    full.set()
    assert evals.finish(process, 2).envelope["code"] == "write_failed"
    (disk / "filler").unlink()
    assert (evals("run --resume latest").run["passed"], len(served.seen)) == (12, 12)


@pytest.mark.parametrize("index", ["kept", "missing"])
@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_reading_needs_no_writing(disk, evals, trouble, index):
    evals.use_case()
    evals(f"{RUN} --model echo echo:b")
    if index == "missing":
        (disk / ".evals/index.db").unlink()
    if trouble == "full":
        fill(disk)
    else:
        assert mount("-o", "remount,ro", disk)
    assert [run["passed"] for run in evals("query runs").data] == [3, 3]
    assert len(evals("query results --run echo/v1").data) == 3
    assert evals("compare runs --run-a echo/v1 --run-b echo:b/v1").data["cases"] == 3
    assert "echo:b" in evals("report --format html").out
    planned = evals(f"{RUN} --model echo --dry-run").data
    assert (planned["cache_hits"], planned["warnings"]) == (3, [])


@pytest.mark.parametrize("line", ["cache clear", "cache clear --model echo", "sweep prune --before 0m"])
def test_space_can_be_freed_on_a_full_disk(disk, evals, line):
    evals.use_case([{"input": f"{n}" * 5000, "expected": "x"} for n in range(9)])
    evals(f"{RUN} --model echo")
    fill(disk)
    assert evals(f"{line} --yes").data["deleted"] == (9 if "cache" in line else 1)
    assert shutil.disk_usage(disk).free > 30_000


def test_a_bad_page_sets_the_cache_aside_but_not_in_a_dry_run(evals):
    evals.use_case(200)
    evals(f"{RUN} --model echo")
    cache = evals.root / ".evals/cache.db"
    with closing(sqlite3.connect(cache)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'replies'").fetchone()
    content = bytearray(cache.read_bytes())
    content[(page - 1) * 4096 : page * 4096] = b"\xff" * 4096
    cache.write_bytes(content)

    planned = evals(f"{RUN} --model echo --dry-run").data
    assert (planned["calls"], "damaged" in planned["warnings"][0], cache.read_bytes()) == (200, True, content)
    assert "cache.damaged.db" in evals(f"{RUN} --model echo").warnings[0]
    assert (evals.root / ".evals/cache.damaged.db").read_bytes() == content
    assert evals(f"{RUN} --model echo").run["cached"] == 200
    evals("cache clear --yes")
    assert not (evals.root / ".evals/cache.damaged.db").exists()


@pytest.mark.parametrize("filler", [b"\0\0\0\n", b""], ids=["damaged", "gone"])
def test_a_lost_result_passes_no_gate_and_no_wait_until_it_is_made_up_for(evals, filler):
    evals.use_case()
    line = f"{RUN} --model echo --fail-under 1 --idempotency-key k"
    sweep = evals(line).data["sweep"]
    journal = evals.root / f".evals/sweeps/{sweep}/journal.ndjson"
    lines = journal.read_bytes().splitlines(keepends=True)
    lost = next(one for one in lines if json.loads(one).get("type") == "result")
    journal.write_bytes(b"".join(filler if one is lost else one for one in lines))

    stopped = evals(f"sweep wait --id {sweep}", status=2)
    assert (stopped.envelope["code"], stopped.run["gate"], stopped.run["pending"]) == ("damaged_journal", "failed", 1)
    for reading in ("query runs", f"sweep show --id {sweep}", "report", "sweep export --output x.ndjson"):
        assert ["a damaged line" in warning for warning in evals(reading).warnings] == [True] * bool(filler)
    assert evals(line).run["gate"] == "passed"
    assert evals("sweep wait").warnings == []


def test_prune_removes_abandoned_drafts_and_no_other(evals):
    evals.write(".evals/sweeps/.draft-s0123456789-abcdef/cases-0.ndjson", "x")
    evals.write(".evals/sweeps/.deleted-s0123456789/plan.json", "x")
    with folders.draft(evals.root, "s9876543210") as in_use:
        assert evals("sweep prune --before 30d --dry-run").data["drafts"] == 2
        assert evals("sweep prune --before 30d").data["drafts"] == 2
        assert list((evals.root / ".evals/sweeps").iterdir()) == [in_use.folder]


def test_a_file_that_cases_share_is_stored_once_and_goes_with_the_last_sweep(evals, served):
    image, text = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400, "é" * 50_000
    evals.write("a.png", image)
    evals.write("a.txt", text)
    rows = [{"id": n, "photo@image": "a.png", "doc@file": "a.txt", "expected": text} for n in range(10)]
    evals.use_case(rows, prompt="{{ doc }}{{ photo }}")
    sweeps = [evals(f"{RUN} --no-cache --summary").data for _ in range(2)]
    assert [sweep["runs"][0]["passed"] for sweep in sweeps] == [10, 10]
    assert base64.b64encode(image) in served.seen[-1].raw
    store = evals.root / ".evals"
    sizes = {path.stat().st_ino: path.stat().st_size for name in ("file-*", "cases-*") for path in store.rglob(name)}
    assert sum(sizes.values()) < 250_000

    evals(f"sweep delete --id {sweeps[0]['sweep']} --yes")
    evals("sweep export --output x.ndjson")
    evals("sweep delete --id latest --yes")
    assert list(store.rglob("file-*")) == []
    assert [evals("sweep merge --file x.ndjson").data["created"] for _ in range(2)] == [True, False]
    assert evals("rescore --run latest").run["passed"] == 10
