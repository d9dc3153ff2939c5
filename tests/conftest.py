import gc
import signal

import pytest
from support.program import Program
from support.small_model import write_small_model

pytest_plugins = ["support.brief", "support.deadline", "support.skips"]
# These need real agents, llama.cpp's source, AMD's toolchain or Wine, and run only when named.
collect_ignore = ["agents", "converter", "machine_code", "radeon", "toolchains/test_real_rocm.py"]
collect_ignore += ["windows"]


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitize: quick, so the sanitizer builds run it too")
    config.addinivalue_line(
        "markers", "slow: takes long or needs a large install; not in the everyday stage"
    )
    # A shell's background jobs ignore Ctrl-C, and the programs that tests interrupt would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """torch and the clients import a host of lasting objects, which each sweep would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports its objects as leaked


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The path of a quantised model of a few megabytes, with the default `Shape`."""
    return write_small_model(tmp_path_factory.mktemp("small") / "small.gguf")
