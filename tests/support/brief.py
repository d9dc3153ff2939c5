"""A pytest plugin for the stages where a case is costly: under a sanitizer, or on the interpreter.

With --brief, a test runs with each value of each parameter, but not with every combination.
"""

from collections import Counter, defaultdict

import pytest

# A fixture that takes long with each of its values, so the tests of a file share those out.
SHARED_OUT = "stateful_model"


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="leave out cases that repeat others")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: --brief leaves it out")
    config.addinivalue_line("markers", "every_combination: --brief keeps them all")


def values_of(case):
    """They go by their identity, since some cannot be compared. The test itself counts as one."""
    given = case.callspec.params if hasattr(case, "callspec") else {}
    test = case.originalname
    owned = [(None if name == SHARED_OUT else test, name, id(given[name])) for name in given]
    return [test, *owned]


def few_with_every_value(cases):
    """Takes the case with the most unused values, and then the least used, until none is unused."""
    values = {case: values_of(case) for case in cases}
    uses = Counter()

    def worth(case):
        counts = [uses[value] for value in values[case]]
        return counts.count(0), -sum(counts)

    while worth(best := max(cases, key=worth))[0]:
        uses.update(values[best])
        yield best


@pytest.hookimpl(trylast=True)  # after -m and -k
def pytest_collection_modifyitems(config, items):
    if not config.getoption("brief"):
        return
    kept, files = set(), defaultdict(list)
    for case in items:
        if case.get_closest_marker("thorough"):
            continue
        if case.get_closest_marker("every_combination"):
            kept.add(case)
        else:
            files[case.path].append(case)
    for cases in files.values():
        kept.update(few_with_every_value(cases))
    config.hook.pytest_deselected(items=[case for case in items if case not in kept])
    items[:] = [case for case in items if case in kept]
