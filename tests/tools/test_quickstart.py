"""tools/quickstart.sh without a real network, around the build that is under test."""

import json
import subprocess
from contextlib import closing

import pytest
from reciting_model import SENTENCE
from support import mock_hub
from support.program import BUILD, DEVICE, HANG_SECONDS, ROOT
from support.scripts import write_script


def shell(*arguments, **options):
    return subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, timeout=HANG_SECONDS, **options
    )


@pytest.fixture
def quickstart(program, tmp_path):
    # Configuring again would disturb the other tests.
    write_script(tmp_path / "bin/cmake", "true")
    write_script(tmp_path / "bin/apt-get", "false")
    environment = program.environment | {
        "PATH": f"{tmp_path}/bin:{program.environment['PATH']}",
        "DS4P_BUILD": str(BUILD),
        "XDG_CACHE_HOME": str(tmp_path / "a cache"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "HF_TOKEN": "hf_made_up",
    }

    def run(*options, device=("--device", DEVICE), **env):
        script = ROOT / "tools/quickstart.sh"
        return shell(script, *device, *options, env=environment | env, cwd=tmp_path)

    return run


def test_it_can_build_without_looking_for_a_model(quickstart, tmp_path):
    done = quickstart("--build-only", device=())
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert f"Built {BUILD}/ds4-pager" in done.stderr and not (tmp_path / "a cache").exists()


def test_offline_it_runs_a_generated_model_through_all_three_tiers(program, quickstart):
    done = quickstart()
    assert (done.returncode, done.stdout) == (0, SENTENCE + "\n"), done.stderr
    assert "GENERATED" in done.stderr
    decode = json.loads(program("stats", "--json").stdout)["decode"]
    assert min(decode["vram_hits"], decode["ram_hits"], decode["disk_reads"]) > 0


def test_it_prefers_the_published_model(program, quickstart, small_model, monkeypatch):
    monkeypatch.setattr(mock_hub, "REPOSITORY", "bartowski/granite-3.1-1b-a400m-instruct-GGUF")
    with closing(mock_hub.MockHub()) as hub:
        hub.files = {"granite-Q4_K_M.gguf": small_model.read_bytes()}
        done = quickstart("-n", 1, HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="0", no_proxy="*")
    assert done.returncode == 0, done.stderr
    assert len(hub.downloads()) == 1
    assert "Small random model" in program("stats").stdout


def test_options_reach_run_from_the_callers_folder(program, quickstart, small_model, tmp_path):
    (tmp_path / "my model.gguf").symlink_to(small_model)
    options = ("-p", "two words", "-n", 5, "--temp", 0)
    done = quickstart("--model=my model.gguf", *options)
    assert (done.returncode, done.stdout) == (0, program.run(small_model, *options).stdout)
    assert quickstart("-m", "my model.gguf", "--bogus").returncode == 2


def call_setup(command, *arguments, **options):
    return shell(
        "bash",
        "-euc",
        f'source "$0"; {command} "$@"',
        ROOT / "tools/setup.sh",
        *arguments,
        **options,
    )


@pytest.mark.parametrize(
    ("vendor", "module", "advice"), [("0x1002", "hip", "ROCm"), ("0x10de", "cuda", "CUDA")]
)
def test_a_card_without_a_toolchain_gets_advice(tmp_path, vendor, module, advice):
    device = tmp_path / "pci/0000:03:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")

    def advise(kind):
        (device / "class").write_text(f"{kind}\n")
        return call_setup("advise_on_cards", tmp_path, device.parent, check=True).stderr

    assert advice in advise("0x030000")
    assert advise("0x040300") == ""  # its sound device
    (tmp_path / f"libds4pager-{module}.so").touch()
    assert advise("0x030000") == ""


def test_only_what_is_missing_is_installed(program, tmp_path):
    write_script(tmp_path / "bin/apt-get", f'echo "$@" >>"{tmp_path}/calls"')
    write_script(tmp_path / "bin/sudo", 'exec "$@"')
    environment = {"PATH": f"{tmp_path}/bin:{program.environment['PATH']}"}
    call_setup("install_missing", "command:sh=dash", env=environment, check=True)
    assert not (tmp_path / "calls").exists()
    wanted = ("command:sh=dash", "library:absent=libabsent-dev", "python:absent=python3-absent")
    call_setup("install_missing", *wanted, env=environment, check=True)
    assert (tmp_path / "calls").read_text().endswith("recommends libabsent-dev python3-absent\n")
