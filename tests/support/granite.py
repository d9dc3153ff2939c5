"""A real model, IBM's Granite 3.1 1B-A400M. Its download takes 2.7 GB."""

import fcntl

import pytest

from support.convert import ConversionError
from support.convert.checkpoint import locate
from support.program import CACHE
from support.text_models import GRANITE


def granite_checkpoint():
    """Its folder. Skips the test if it cannot be had."""
    try:
        return locate(GRANITE)
    except (ConversionError, ImportError) as error:
        pytest.skip(str(error))


def cached_granite(kind, write):
    """The GGUF file of that type. If it is missing, one worker calls write(path) to make it."""
    path = CACHE / f"{GRANITE.partition('/')[2]}-{kind}.gguf"
    CACHE.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            granite_checkpoint()
            write(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    return path
