"""A pytest plugin that closes the gaps in pytest-timeout's deadline.

Alone, that raises one exception in the test. A `with Popen` then waits for its child, a call into C
never sees the exception, and after any failure the fixtures are torn down with no deadline.
"""

import contextlib
import ctypes
import os
import signal
import threading

import psutil
import pytest
from pytest_timeout import Settings, is_debugging

GRACE_SECONDS = 60
PR_SET_CHILD_SUBREAPER = 36
SETTINGS = pytest.StashKey[Settings]()
LAST_RESORT = pytest.StashKey[threading.Timer]()


def pytest_configure():
    """Orphans become our children, or one that holds a pipe open could not be found."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def kill_descendants():
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def abort():
    """pytest prints each thread's stack, and xdist fails the test and starts another worker."""
    if not is_debugging():
        kill_descendants()
        os.abort()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    result = yield
    fail_test = signal.getsignal(signal.SIGALRM)

    def on_deadline(number, frame):
        __tracebackhide__ = True
        if not is_debugging():
            kill_descendants()
        fail_test(number, frame)

    if settings.method == "signal":
        signal.signal(signal.SIGALRM, on_deadline)
    item.stash[SETTINGS] = settings
    item.stash[LAST_RESORT] = timer = threading.Timer(settings.timeout + GRACE_SECONDS, abort)
    timer.daemon = True
    timer.start()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_timeout_cancel_timer(item):
    if LAST_RESORT in item.stash:
        item.stash[LAST_RESORT].cancel()
        del item.stash[LAST_RESORT]
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    settings = item.stash.get(SETTINGS, None)
    if settings and not settings.func_only and LAST_RESORT not in item.stash:
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    return (yield)
