"""The zip's AMD module, with the Radeon interpreter in the place of the driver's DLL."""

import json
import shutil
import subprocess

import pytest
from gguf import GGMLQuantizationType as Type
from inspection.module import code_objects
from stand_in import rocm_root, stand_in
from support.measure import assert_same_bits, relative_error
from support.pairs import make_pair
from wine import WindowsProgram, windows_path

MODULE = "libds4pager-hip.dll"
RADEONS = {"gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1151", "gfx1200", "gfx1201"}
SYSTEM32 = "drive_c/windows/system32"
GET_DRIVER = "Install the current AMD Software"
PROMPT = list(b"A short one")
ON_THE_CARD = ("--cpu-experts", "off", "--no-rounding")


@pytest.fixture(scope="module")
def card(unpacked, tmp_path_factory):
    """The interpreter's variables. Under Wine it needs LLVM's output made beforehand."""
    cache, llvm = tmp_path_factory.mktemp("disassembly"), rocm_root(6) / "llvm/bin"
    for number, elf in enumerate(code_objects((unpacked / MODULE).read_bytes())["gfx1100"]):
        file = cache / f"{number}.elf"
        file.write_bytes(elf)
        for tool, option in (("llvm-objdump", "-d"), ("llvm-readelf", "--notes")):
            with file.with_suffix(f".{tool}").open("wb") as output:
                subprocess.run([llvm / tool, option, file], stdout=output, check=True)
    return {
        "DS4P_RADEON_TARGET": "gfx1100",
        "DS4P_RADEON_LLVM": windows_path(llvm),
        "DS4P_RADEON_CACHE": windows_path(cache),
    }


@pytest.fixture
def install(wine):
    """Puts a file in System32, as a driver does, until the test ends."""
    installed = set()

    def put(source, name=None):
        installed.add(shutil.copy(source, wine.prefix / SYSTEM32 / (name or source.name)))

    yield put
    for file in installed:
        file.unlink()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("model"), "qwen3_moe", Type.Q8_0).path


class OnTheCard(WindowsProgram):
    def run(self, model, *options, status=0, env=None):
        return self("run", "-m", model, "--device", "hip:0", *options, status=status, env=env)


@pytest.fixture
def radeon(windows, wine, card):
    program = OnTheCard(windows.folder, wine, windows.executable)
    # With no check at the start, a wrong kernel cannot be swapped for its portable form.
    program.environment |= card | {"DS4P_KERNEL_CHECK": "off"}
    return program


def test_it_has_code_for_every_radeon(unpacked):
    objects = code_objects((unpacked / MODULE).read_bytes())
    assert set(objects) >= RADEONS
    assert len({len(files) for files in objects.values()}) == 1


def test_doctor_finds_every_kernel_sound(windows, card, install):
    install(stand_in(6))
    findings = json.loads(windows("doctor", "--json", env=card).stdout)
    (gpu,) = findings["gpus"]
    assert gpu["architecture"] == "gfx1100" and gpu["runtime"].startswith("HIP 6.")
    checks = {each["variant"]: each for each in findings["kernels"] if each["device"] == "hip:0"}
    assert set(checks) == {"fast", "portable"}
    for check in checks.values():
        assert check["cases"] > 200 and check["failures"] == []


def runtime_of(program, card):
    return json.loads(program("doctor", "--time-launch", env=card).stdout)["card"]["runtime"]


def test_a_model_gives_the_same_bits_on_hip_6_and_7(radeon, program, model, install):
    install(stand_in(6))
    six = radeon.evaluate(model, PROMPT, *ON_THE_CARD, generate=3)
    linux = program.evaluate(model, six.tokens, "--no-rounding")
    assert relative_error(six.logits, linux.logits) < 1e-4

    # The later version is preferred, so this one is never opened.
    install(stand_in(7))
    install(model, "amdhip64_6.dll")
    paged = ("--vram-slots", 5, "--ram-slots", 9)
    seven = radeon.evaluate(model, PROMPT, *ON_THE_CARD, *paged, generate=3)
    assert_same_bits(seven.logits, six.logits)


def test_a_runtime_beside_the_program_comes_first(windows, wine, unpacked, card, install):
    install(stand_in(7))
    assert runtime_of(windows, card).startswith("HIP 7.")
    copy = shutil.copytree(unpacked, windows.folder / "copy")
    shutil.copy(stand_in(6), copy)
    beside = WindowsProgram(windows.folder, wine, copy / "ds4-pager.exe")
    assert runtime_of(beside, card).startswith("HIP 6.")


def test_no_runtime_is_taken_from_the_current_folder_or_the_path(radeon, model, monkeypatch):
    shutil.copy(stand_in(7), radeon.folder)
    monkeypatch.chdir(radeon.folder)
    path = {"WINEPATH": windows_path(radeon.folder)}
    message = radeon.run(model, "-p", "Hi", status=1, env=path).stderr
    assert "AMD's HIP runtime is missing" in message and GET_DRIVER in message


@pytest.mark.parametrize(
    ("name", "cause", "way_out"),
    [
        ("amdhip64.dll", "amdhip64.dll is HIP 5 or older", GET_DRIVER),
        ("amdhip64_8.dll", "amdhip64_8.dll is another version", "Get a newer ds4-pager"),
    ],
)
def test_another_version_is_named(radeon, model, install, name, cause, way_out):
    install(stand_in(7), name)
    message = radeon.run(model, "-p", "Hi", status=1).stderr
    assert "needs HIP 6 or 7" in message and cause in message and way_out in message


def test_a_broken_runtime_is_named(radeon, model, install):
    install(model, "amdhip64_6.dll")
    message = radeon.run(model, "-p", "Hi", status=1).stderr
    assert "amdhip64_6.dll, does not load: it is damaged" in message and GET_DRIVER in message


def test_a_runtime_that_lacks_a_function_is_named(radeon, model, install, wine):
    install(wine.prefix / SYSTEM32 / "lz32.dll", "amdhip64_7.dll")
    message = radeon.run(model, "-p", "Hi", status=1).stderr
    assert "amdhip64_7.dll, lacks " in message and GET_DRIVER in message
