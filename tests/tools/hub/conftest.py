import pytest
from support.fetching import NAME
from support.mock_hub import REPOSITORY, MockHub


@pytest.fixture
def hub(program, small_model, tmp_path):
    """A mock that has one model, and that `program` is pointed at with an empty cache."""
    mock = MockHub()
    mock.files = {"README.md": b"hello", NAME: small_model.read_bytes()}
    mock.cache = tmp_path / "hf home/hub"
    mock.folder = mock.cache / f"models--{REPOSITORY.replace('/', '--')}"
    theirs = ("HF_", "HUGGING", "TRANSFORMERS_")
    program.environment = {
        **{key: value for key, value in program.environment.items() if not key.startswith(theirs)},
        "HF_ENDPOINT": mock.url,
        "HF_HOME": str(mock.cache.parent),
        "DS4P_HUB_PATIENCE": "0.2",
        "no_proxy": "*",
    }
    yield mock
    mock.close()
