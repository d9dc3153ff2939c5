"""What `cmake --install`, `cpack` and a clone deliver, used from outside the checkout."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support.program import BUILD, DEVICE, EXECUTABLE, HANG_SECONDS, ROOT

PROMPT = ("--tokens", "1,2,3", "-n", 8, "--temp", 0, "--vram-slots", 12, "--hot-list", "off")


def shell(*arguments, env=None, cwd="/"):
    done = subprocess.run(
        list(map(str, arguments)),
        env=os.environ | {"DS4P_LIVE_DIR": "off"} | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, f"{done.args}\n{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, since nothing in it may depend on where it is."""
    folder = tmp_path_factory.mktemp("install")
    shell("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def installed(prefix, name):
    [path] = prefix.rglob(name)
    return path


def assert_example_works(example, folder, env=None):
    done = shell(example, folder / "toy.bin", env=env)
    assert done.stderr == "100 tokens, 0 outputs differ\n"
    report = json.loads(done.stdout)
    assert min(report["decode"][key] for key in ("vram_hits", "ram_hits", "disk_reads")) > 0
    assert report["leases"] == 0


def assert_runs_a_model(executable, program, model, device):
    """It must give the logits that the build under test gives."""
    ours, theirs = program.folder / "ours.f32", program.folder / "theirs.f32"
    options = ("run", "-m", model, "--device", device, *PROMPT, "--logits-out")
    program(*options, ours)
    shell(executable, *options, theirs, env=program.environment)
    assert theirs.read_bytes() == ours.read_bytes() != b""


def test_the_systemd_unit_restarts_after_a_failure_but_not_for_wrong_options(prefix, program):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string((prefix / "share/systemd/user/ds4-pager.service").read_text())
    service = unit["Service"]

    def status_with(options):
        env = program.environment | {"PATH": str(prefix / "bin"), "OPTIONS": options}
        return subprocess.run(service["ExecStart"], shell=True, env=env, check=False).returncode

    assert service["Restart"] == "on-failure"
    assert status_with("--port 0 -m absent.gguf") == 1
    assert status_with("--port none") == int(service["RestartPreventExitStatus"]) != 1


def test_the_example_builds_through_find_package(prefix, tmp_path):
    source = installed(prefix, "toy_moe.c").parent
    shell("cmake", "-S", source, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", tmp_path)
    assert f"ds4pager_DIR:PATH={prefix}" in (tmp_path / "CMakeCache.txt").read_text()
    assert_example_works(tmp_path / "toy_moe", tmp_path)


def build_with_pkg_config(prefix, package, compiler, source, output):
    """Returns the environment that the output needs."""
    folder = installed(prefix, f"{package}.pc").parent
    flags = shell("pkg-config", "--cflags", "--libs", package, env={"PKG_CONFIG_PATH": str(folder)})
    strict = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
    shell(*compiler, *strict, source, "-o", output, *shlex.split(flags.stdout))
    return {"LD_LIBRARY_PATH": str(folder.parent)}


def test_the_example_builds_through_pkg_config(prefix, tmp_path):
    source, example = installed(prefix, "toy_moe.c"), tmp_path / "toy_moe"
    env = build_with_pkg_config(prefix, "ds4pager", ("cc", "-std=c11"), source, example)
    assert_example_works(example, tmp_path, env)


def test_a_cpp_program_can_use_the_engine(prefix, tmp_path, small_model):
    (tmp_path / "main.cpp").write_text("""
        #include <ds4pager/engine.h>
        #include <stdio.h>
        int main(int, char **argv) {
            ds4p_model *model;
            if (ds4p_model_open(argv[1], &model, nullptr)) return 1;
            puts(ds4p_model_describe(model)->name);
            ds4p_model_close(model);
        }""")
    source, output = tmp_path / "main.cpp", tmp_path / "main"
    env = build_with_pkg_config(prefix, "ds4pager-engine", ("c++", "-std=c++11"), source, output)
    assert shell(output, small_model, env=env).stdout == "Small random model\n"


@pytest.mark.parametrize(
    ("name", "headers"), [("ds4pager", ["pager.h"]), ("ds4pager-engine", ["pager.h", "engine.h"])]
)
def test_a_library_exports_its_headers_functions_and_nothing_else(prefix, name, headers):
    text = "".join(installed(prefix, header).read_text() for header in headers)
    declared = set(re.findall(r"^(?!typedef)\w.*?\b(ds4p_\w+)\(", text, re.MULTILINE))
    library = installed(prefix, f"lib{name}.so")
    exported = shell("nm", "-D", "--defined-only", library).stdout
    assert {line.split()[-1] for line in exported.splitlines()} == declared
    dynamic = shell("readelf", "-d", library).stdout
    assert f"[lib{name}.so.0]" in dynamic
    assert "jemalloc" not in dynamic


def test_the_program_and_the_library_look_for_modules_in_their_prefix(prefix, tmp_path):
    copy = shutil.copytree(prefix, tmp_path / "copy", symlinks=True)
    library = installed(copy, "libds4pager.so.0")
    module = library.parent / "ds4-pager/libds4pager-hip.so"
    module.parent.mkdir(exist_ok=True)
    module.write_text("not a module")
    script = "import ds4pager; ds4pager.Pager([[[('x', 0, 1)]]], top_k=1, device='hip:0')"
    env = os.environ | {
        "DS4P_LIBRARY": str(library),
        "PYTHONPATH": str(ROOT / "python"),
        "DS4P_MODULE_PATH": "",
    }
    for command in (
        [copy / "bin/ds4-pager", "doctor", "--device", "hip:0"],
        [sys.executable, "-c", script],
    ):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert f"ds4-pager/{module.name}" in "".join((done.stdout + done.stderr).split()), done


def options_of(program, command):
    listed = re.findall(
        r"^  (-[\w-]+)(?:, (-[\w-]+))?", program(command, "--help").stdout, re.MULTILINE
    )
    return {name for names in listed for name in names if name}


def commands_of(program):
    return re.findall(r"^  (\w+) ", program("--help").stdout, re.MULTILINE)


def test_the_manual_has_every_command_and_option(prefix, program):
    page = shell("groff", "-man", "-ww", "-Tascii", "-P-cbou", installed(prefix, "ds4-pager.1"))
    assert page.stderr == ""
    sections = re.split(r"^COMMAND: (\w+)$", page.stdout, flags=re.MULTILINE)
    assert sections[1::2] == commands_of(program) != []
    for command, text in zip(sections[1::2], sections[2::2], strict=True):
        assert set() < options_of(program, command) <= set(re.findall(r"-[\w-]+", text))


def test_bash_completes_commands_options_and_choices(prefix, program):
    def offers(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _ds4_pager "$1"; echo "${COMPREPLY[@]}"; """
        completion = prefix / "share/bash-completion/completions/ds4-pager"
        return shell("bash", "-c", script, completion, EXECUTABLE, *words).stdout.split()

    assert offers("") == offers("help", "") == commands_of(program)
    assert offers("s") == ["serve", "stats", "simulate"]
    assert set(offers("serve", "-")) == options_of(program, "serve") | {"--help"}
    assert offers("run", "--strict", "--vr") == ["--vram", "--vram-slots"]
    assert offers("run", "--io", "") == offers("run", "--io", "=") == ["auto", "uring", "threads"]
    assert offers("run", "--cpu-experts", "=", "o") == ["on", "off"]
    assert offers("run", "-m", "") == offers("run", "-p", "-") == offers("bogus", "-") == []


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's packaging tools")
def test_the_program_in_the_deb_runs_a_model(program, small_model, tmp_path):
    shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, cwd=tmp_path)
    [package] = tmp_path.glob("ds4-pager_*.deb")
    depends = shell("dpkg-deb", "--field", package, "Depends").stdout
    assert all(name in depends for name in ("liburing", "libhwloc", "libjansson", "libcurl"))
    shell("dpkg-deb", "--extract", package, tmp_path / "root")
    modules = {path.name for path in (tmp_path / "root").rglob("ds4-pager/libds4pager-*.so")}
    assert modules == {
        f"libds4pager-{v}.so" for v in ("hip", "cuda") if (BUILD / f"libds4pager-{v}.so").exists()
    }
    assert_runs_a_model(tmp_path / "root/usr/bin/ds4-pager", program, small_model, DEVICE)


@pytest.mark.slow
def test_built_from_a_git_url_the_program_runs_a_model(program, small_model, tmp_path):
    """Without optimisation or GPU modules, which is the quickest build that needs every file."""
    git = ("git", "--git-dir", tmp_path / "origin.git", "--work-tree", ROOT)
    shell("git", "init", "--bare", tmp_path / "origin.git")
    shell(*git, "add", "--all", ".", ":!.*", cwd=ROOT)  # not hidden folders, such as .venv
    shell(
        *git,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
        "commit",
        "-m",
        "Test",
    )
    clone = tmp_path / "clone"
    shell("git", "clone", (tmp_path / "origin.git").as_uri(), clone)
    quickest = ("-DCMAKE_BUILD_TYPE=None", "-DDS4P_HIP=OFF", "-DDS4P_CUDA=OFF")
    shell("cmake", "-S", clone, "-B", clone / "build", "-G", "Ninja", *quickest)
    shell("cmake", "--build", clone / "build", "--parallel", len(os.sched_getaffinity(0)))
    shell("cmake", "--install", clone / "build", "--prefix", tmp_path / "prefix")
    shutil.rmtree(clone)
    assert_runs_a_model(tmp_path / "prefix/bin/ds4-pager", program, small_model, "cpu")


def test_the_code_in_the_docs_is_the_examples_own():
    sources = {
        "c": "tools/example/toy_moe.c",
        "cmake": "tools/example/CMakeLists.txt",
        "python": "python/examples/paged_experts.py",
    }
    blocks = re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / "docs/embedding.md").read_text(), re.M | re.S
    )
    assert {language for language, _ in blocks} == set(sources)
    for language, code in blocks:
        assert code in (ROOT / sources[language]).read_text()
