import pytest


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    """trial runs tests in a scratch folder, which `mktemp` relies on."""
    monkeypatch.chdir(tmp_path)
