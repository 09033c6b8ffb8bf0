"""The digest of the checks follows what the files hold, not where they are installed."""

import shutil

from flashcourse.core import digests, paths


def test_the_checks_have_one_digest_wherever_their_data_lies(tmp_path, monkeypatch):
    found = {digests.of_checks.__wrapped__()}
    monkeypatch.setattr(paths, "PACKAGE", shutil.copytree(paths.PACKAGE, tmp_path / "middle"))
    for place in ("before", "next", "middle/_data"):
        monkeypatch.setattr(paths, "DATA", shutil.copytree(paths.DATA, tmp_path / place))
        found.add(digests.of_checks.__wrapped__())
    assert len(found) == 1


def test_files_that_swap_their_contents_have_another_digest(tmp_path):
    files, found = [tmp_path / "a.py", tmp_path / "b.py"], set()
    for contents in ("12", "21"):
        for file, content in zip(files, contents, strict=True):
            file.write_text(content)
        found.add(digests.of_files(files))
    assert len(found) == 2
