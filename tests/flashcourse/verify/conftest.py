import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    from tests.support import verifying  # it skips the test where there is no Triton

    return verifying.runner(tmp_path, monkeypatch)
