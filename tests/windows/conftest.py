"""`windows` runs the zip's program under Wine, and `program` is still Linux's."""

import shutil
import zipfile

import pytest
from wine import AWKWARD, WINDOWS_BUILD, WindowsProgram, Wine


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with Wine(tmp_path_factory.mktemp("wine")) as booted:
        yield booted
    shutil.rmtree(booted.prefix, ignore_errors=True)  # 700 MB


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """The folder that holds ds4-pager.exe. Its path has spaces and Chinese characters."""
    zips = list(WINDOWS_BUILD.glob("*.zip"))
    assert len(zips) == 1, f"{WINDOWS_BUILD} should have one zip. Run packaging/windows/build.sh."
    folder = tmp_path_factory.mktemp("zip") / AWKWARD
    with zipfile.ZipFile(zips[0]) as archive:
        archive.extractall(folder)
    (top,) = folder.iterdir()
    return top


@pytest.fixture
def windows(wine, unpacked, tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return WindowsProgram(tmp_path / AWKWARD, wine, unpacked / "ds4-pager.exe")
