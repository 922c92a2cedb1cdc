import threading

import pytest

from evalsweep.orchestrator.files import write_atomic
from tests.support.platforms import WINDOWS


def test_a_file_is_replaced_though_a_reader_has_it_open_for_a_moment(tmp_path):
    write_atomic(path := tmp_path / "note.txt", "old")
    (reader := threading.Timer(0.2, path.open("rb").close)).start()
    write_atomic(path, "new")
    reader.join()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


@pytest.mark.parametrize("name", ["x" * 300, *["what?"] * WINDOWS], ids=len)
def test_a_name_that_no_file_can_have_is_the_users_mistake(evals, name):
    evals.use_case(1)
    evals("run --use-case u --model echo")
    evals.fails(f"report --output {name}.md", code="bad_path")
