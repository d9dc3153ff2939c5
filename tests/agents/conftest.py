import pytest
from isolation import need_sandbox


@pytest.fixture
def project(tmp_path):
    """The folder in which a client works, inside its HOME."""
    need_sandbox()
    folder = tmp_path / "home/project"
    folder.mkdir(parents=True)
    return folder
