import threading

from evalsweep.orchestrator.files import write_atomic


def test_a_file_is_replaced_though_a_reader_has_it_open_for_a_moment(tmp_path):
    write_atomic(path := tmp_path / "note.txt", "old")
    (reader := threading.Timer(0.2, path.open("rb").close)).start()
    write_atomic(path, "new")
    reader.join()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]
