"""Writing a file whole."""

import pytest

from flashcourse.core import files


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    files.write(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt):
        files.replace(tmp_path / "a", b"new", before=interrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_leftover_link_is_not_written_through(tmp_path):
    (tmp_path / "other").write_text("kept")
    (tmp_path / ".a.partial").symlink_to(tmp_path / "other")
    files.write(tmp_path / "a", "new")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a": "new", "other": "kept"}
