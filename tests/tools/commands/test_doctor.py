"""`doctor` on this machine. tests/gpu_shim and tests/offload give it others."""

import json
import re

import pytest
from support.processes import only_error
from support.program import DEVICE, ROOT

pytestmark = pytest.mark.sanitize


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_the_page_fits_and_its_last_block_holds_documented_findings(program, small_model):
    text = program("doctor", "--device", DEVICE, "-m", small_model).stdout
    page, block, rest = text.split("```")
    assert max(len(line) for line in page.splitlines() if "=" not in line) <= 80
    assert re.search(r"Kernels .*: (\d+) of \1 cases match", page)
    assert not rest.strip()
    lines = (line.split(": ", 1) for line in block.strip().splitlines())
    found = {key: json.loads(value) for key, value in lines} | {"environment": {}}
    assert found["ceilings"]["ram_bytes_per_s"] > 0
    assert keys_in(found) <= set(re.findall(r"\w+", (ROOT / "docs/doctor.md").read_text()))


def test_a_device_that_cannot_be_opened_is_a_problem_and_the_rest_is_still_reported(program):
    found = json.loads(program("doctor", "--device", "hip:99", "--json", status=1).stdout)
    assert found["system"]["cores"] >= 1
    assert "kernels" not in found
    assert found["advice"][-1]["level"] == "problem"


def test_a_file_that_is_not_there_is_named(program):
    assert "absent.gguf" in only_error(program("doctor", "-m", "absent.gguf", status=1))
