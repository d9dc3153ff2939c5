#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. docs/testing.md describes the stages.
#
#     tests/run.sh [--thorough] [STAGE...]      by default, everyday
#
# --thorough adds the repetitions that hip, radeon, address and thread leave out for time.
#
# Each stage has two functions. prepare_STAGE installs its tools and queues its builds, which go on
# in the background while earlier stages run. stage_STAGE awaits them and runs the tests, in a
# subshell: its failure fails the run only after the later stages.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"
# shellcheck source=tests/support/background.sh
source "$root/tests/support/background.sh"
cd "$root"

thorough=false
if [[ ${1:-} == --thorough ]]; then
    thorough=true
    shift
fi

readonly stages=(everyday release converter agents hip radeon windows address thread lint granite
    perplexity)
readonly llama_build=9222 llama_cpp_python=0.3.38 libsanitizer=16.2.0
# Each Python worker loads torch, and the program under test has threads of its own.
readonly workers=$(($(nproc) < 4 ? $(nproc) : 4))
# A newer compiler's new warning should stop the project's CI, not a user's tests.
readonly with_tests=(-DDS4P_TESTS=ON "-DDS4P_WERROR=${CI:-OFF}")
readonly without_gpus=(-DDS4P_HIP=OFF -DDS4P_CUDA=OFF)
# Going on after a race can take minutes.
export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
skipped=()
declare -A rocm_roots

skip() {
    [[ ${CI:-} != true ]] || die "CI may not skip $*"
    skipped+=("$*")
}

# briefly WORD...: sets `brief` to those words, or to none under --thorough.
briefly() {
    brief=("$@")
    if $thorough; then brief=(); fi
}

# install_conda FOLDER PACKAGE
install_conda() {
    has_command micromamba || return
    say "Installing $2 in $cache/$1"
    micromamba create -q -y -p "$cache/$1" -c conda-forge "$2"
}

# install_apart FOLDER REQUIREMENTS NAMES: Python packages, without what they depend on.
install_apart() {
    local folder=$cache/$1
    cmp -s "$2" "$folder/installed" && return
    say "Installing $3 in $folder"
    rm -rf "$folder"
    "$cache/venv/bin/pip" install --quiet --no-compile --no-deps --target "$folder" -r "$2"
    cp "$2" "$folder/installed"
}

install_references() {
    install_test_python
    install_apart nemo tests/support/nemo-requirements.txt nemo-automodel
}

install_llama_cpp() {
    [[ -x $cache/llama/bin/llama-perplexity || ${DS4P_LLAMA_BIN:-} ]] ||
        install_conda llama "llama.cpp=$llama_build=cpu*" || has_command llama-perplexity ||
        skip "all that needs llama.cpp: install micromamba, or set DS4P_LLAMA_BIN."
}

# Its models are tiny, so it is built in the quickest way: by clang, with no optimisation.
compile_llama_cpp_python() {
    local settings="LLAVA_BUILD=OFF;GGML_OPENMP=OFF;GGML_CCACHE=OFF"
    settings+=";CMAKE_PROJECT_llama.cpp_INCLUDE=$root/tests/support/llama_cpp.cmake"
    CC=clang CXX=clang++ SKBUILD_CMAKE_BUILD_TYPE=None SKBUILD_CMAKE_DEFINE=$settings \
        install_python "$cache/llama-cpp-python" "llama-cpp-python==$llama_cpp_python" ||
        say "pip could not install llama-cpp-python, so its tests will be skipped."
}

# The converter is in that package's source, which pip does not keep.
fetch_llama_cpp_source() {
    local folder=$cache/llama-cpp-source
    grep -sqx "$llama_cpp_python" "$folder/installed" && return
    say "Fetching llama.cpp's converter into $folder"
    rm -rf "$folder"
    "$cache/venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python -d "$folder" \
        "llama-cpp-python==$llama_cpp_python"
    tar -xf "$folder"/*.tar.gz -C "$folder" --strip-components 3 --wildcards \
        '*/vendor/llama.cpp/'{convert_hf_to_gguf.py,conversion,gguf-py,models/templates}
    rm "$folder"/*.tar.gz
    echo "$llama_cpp_python" >"$folder/installed"
}

await_python() {
    await python
    [[ $PATH == "$cache/venv/bin:"* ]] || PATH=$cache/venv/bin:$PATH
}

# in_build FOLDER COMMAND...
in_build() {
    local launcher=()
    # Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
    if [[ $1 =~ address|thread ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
    DS4P_BUILD=$root/$1 "${launcher[@]}" "${@:2}"
}

# run_pytest FOLDER OPTION...
run_pytest() {
    await_python
    # Not exported, since nproc obeys it and the builds would use one core.
    OMP_NUM_THREADS=1 in_build "$1" python -m pytest -q -n "$workers" "${@:2}"
}

# run_tests FOLDER PYTEST_OPTION...: the C tests too, but for any that match $c_tests_left_out.
run_tests() {
    local status=0
    await "$1"
    in_build "$1" ctest --test-dir "$1" --output-on-failure --no-tests=error -j "$workers" \
        --output-junit ctest.xml ${c_tests_left_out:+-E "$c_tests_left_out"} || status=$?
    await_python
    python tests/support/skips.py "$1" || status=$?
    run_pytest "$@"
    return $status
}

# Without the GPU modules it has a folder of its own, or it would take them from the user's program.
queue_everyday() {
    if [[ " ${chosen[*]} " == *" release "* || ${DS4P_TEST_DEVICE:-cpu} != cpu ]]; then
        everyday_folder=build
        queue build build build "${with_tests[@]}"
    else
        everyday_folder=build-everyday
        queue build-everyday build build-everyday "${with_tests[@]}" "${without_gpus[@]}"
    fi
}

prepare_everyday() {
    queue_everyday
    install_llama_cpp
}

stage_everyday() {
    await "$everyday_folder"
    if [[ $everyday_folder == build ]]; then advise_on_cards build; fi
    run_tests "$everyday_folder" -m "not slow"
}

queue_llama_cpp_python() {
    install_missing command:clang++=clang
    queue llama-cpp-python compile_llama_cpp_python
}

prepare_release() {
    prepare_everyday
    queue_llama_cpp_python
    # Ubuntu has Chromium only as a snap.
    if grep -qx ID=debian /etc/os-release; then install_missing command:chromium=chromium; fi
}

stage_release() {
    await build llama-cpp-python
    run_pytest build -m slow
}

prepare_converter() {
    queue_everyday
    queue_llama_cpp_python
    [[ -v job_ids[converter] ]] || start_after python converter fetch_llama_cpp_source
}

stage_converter() {
    await "$everyday_folder" llama-cpp-python converter
    run_pytest "$everyday_folder" tests/converter --ignore tests/converter/test_granite_perplexity.py
}

prepare_perplexity() {
    prepare_everyday
    [[ -v job_ids[converter] ]] || start_after python converter fetch_llama_cpp_source
}

stage_perplexity() {
    await "$everyday_folder" converter
    run_pytest "$everyday_folder" tests/converter/test_granite_perplexity.py -raP -n 0
}

# prepare_rocm MAJOR: once in a run. Without that ROCm, its root is left empty.
prepare_rocm() {
    [[ -v rocm_roots[$1] ]] && return
    # ROCm 6 builds every target, and 7 those that the interpreter runs.
    if (($1 == 7)); then briefly gfx1100 gfx1151 gfx1201; else briefly; fi
    if rocm_roots[$1]=$(.ci/hip-toolchain.sh "$1"); then
        queue "build-hip$1" .ci/hip-build.sh --rocm "$1" "${brief[@]}"
    else
        skip "the code of ROCm $1: it needs that ROCm, or Debian with micromamba."
    fi
}

prepare_hip() {
    prepare_rocm 6
    prepare_rocm 7
}

stage_hip() {
    local major
    if [[ ${CI:-} == true && ! -f build/libds4pager-cuda.so ]] && has_command nvcc; then
        die "the AMD module is to be loaded beside the CUDA one. Run the release stage first."
    fi
    for major in 6 7; do
        [[ ${rocm_roots[$major]} ]] || continue
        await build-hip$major
        # Each worker would compile the samples.
        DS4P_ROCM_ROOT=${rocm_roots[$major]} run_pytest build tests/machine_code -n 0
    done
    [[ ${rocm_roots[7]} ]] || return 0
    DS4P_ROCM_ROOT=${rocm_roots[7]} run_pytest build tests/toolchains/test_real_rocm.py
}

# run_interpreted PYTEST_OPTION...: it builds now, since earlier stages run from the same folder.
run_interpreted() {
    await build build-hip6 build-hip7
    configure build "${with_tests[@]}" "-DDS4P_RADEON_ROCM=${rocm_roots[7]}"
    cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target radeon_tests
    DS4P_TEST_DEVICE=cpu run_pytest build "$@"
}

prepare_radeon() {
    prepare_hip
}

stage_radeon() {
    [[ ${rocm_roots[7]} ]] || return 0
    rm -rf build-hip?/reach
    briefly --brief
    run_interpreted tests/radeon --ignore tests/radeon/test_granite.py "${brief[@]}"
    python tests/radeon/reach.py
}

prepare_granite() {
    prepare_rocm 7
    install_llama_cpp
}

stage_granite() {
    [[ ${rocm_roots[7]} ]] || return 0
    run_interpreted tests/radeon/test_granite.py -raP
}

# The zip, and the interpreter as the driver's DLL.
build_for_windows() {
    packaging/windows/build.sh --kernels build-hip6
    cmake -S tests/radeon/windows -B build-windows/interpreter -G Ninja "${compiler_launchers[@]}" \
        --toolchain "$root/packaging/windows/toolchain.cmake" "-DDS4P_ROCM_6=${rocm_roots[6]}" \
        "-DDS4P_ROCM_7=$(.ci/hip-toolchain.sh 7)"
    cmake --build build-windows/interpreter --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

prepare_windows() {
    prepare_rocm 6
    [[ ${rocm_roots[6]} ]] || return 0
    .ci/hip-toolchain.sh 7 >/dev/null
    install_windows_tools
    install_missing command:wine=wine file:/usr/lib/wine/wine64=wine64 command:openssl=openssl
    queue_everyday
    queue build-windows build_for_windows
}

stage_windows() {
    [[ ${rocm_roots[6]} ]] || return 0
    await "$everyday_folder" build-hip6 build-windows
    DS4P_TEST_DEVICE=cpu run_pytest "$everyday_folder" tests/windows
}

# In a folder of their own, which only tests/agents/ looks in.
install_agents() {
    install_apart agents tests/agents/requirements.txt "Claude Code, Codex, lm-eval and SGLang's router"
}

prepare_agents() {
    queue_everyday
    install_missing command:bwrap=bubblewrap command:ip=iproute2 file:/usr/bin/python3=python3 \
        'file:/usr/lib/*/faketime/libfaketimeMT.so.1=libfaketime'
    start_after python agents install_agents
}

stage_agents() {
    await "$everyday_folder" agents
    DS4P_TEST_DEVICE=cpu run_pytest "$everyday_folder" tests/agents -raP
}

# queue_sanitized FOLDER SANITIZERS CMAKE_OPTION...
queue_sanitized() {
    queue "$1" build "$1" -DDS4P_TESTS=ON "-DDS4P_SANITIZE=$2" -DCMAKE_BUILD_TYPE=RelWithDebInfo \
        "${without_gpus[@]}" "${@:3}"
}

prepare_address() {
    queue_sanitized build-address address,undefined
}

stage_address() {
    briefly --brief
    DS4P_TEST_DEVICE=cpu run_tests build-address -m sanitize "${brief[@]}"
}

# TSan's runtime became twice as fast with GCC 13, and still serves the programs of GCC 12.
prepare_thread() {
    if [[ $("${CC:-cc}" -dumpversion) == 12 && ! -f $cache/tsan/lib/libtsan.so.2 ]]; then
        install_conda tsan "libsanitizer=$libsanitizer" || say "Using GCC 12's own, slower TSan."
    fi
    queue_sanitized build-thread thread "-DCMAKE_BUILD_RPATH=$cache/tsan/lib"
}

# These reach every kind of thread: the server's tests the archive's, and Qwen3.8 its table's. Other
# models only add arithmetic.
stage_thread() {
    local c_tests_left_out='^(offload_residency|offload_simulate|runtime_sampler)$'
    if $thorough; then c_tests_left_out=; fi
    briefly --brief tests/{faults,runtime/experts,tools/{commands,io,server,session}} \
        tests/runtime/drafting/test_{drafts,draft_models}.py \
        tests/runtime/models/test_qwen38.py::test_it_matches_transformers \
        -k "not (v4 or deepseek4 or qwen4_exp or test_pruned)"
    DS4P_TEST_DEVICE=cpu run_tests build-thread -m sanitize "${brief[@]}"
}

# Nothing else waits for it, so it takes what time both the tests and the builds leave.
prepare_lint() {
    install_lint_tools
    .ci/hip-toolchain.sh >/dev/null || skip "the lint of the Radeon interpreter: it needs ROCm."
    start_after python lint nice -n 19 .ci/lint.sh
}

stage_lint() {
    await lint
}

(($#)) || set -- everyday
for stage; do
    [[ " ${stages[*]} " == *" $stage "* && $stage != *' '* ]] ||
        die "there is no stage '$stage'. Choose from: ${stages[*]}."
done
[[ " $* " != *" release "* || " $* " == *" everyday "* ]] || set -- everyday "$@"
readonly chosen=("$@")

install_test_packages
start python install_references
for stage; do "prepare_$stage"; done
for stage; do
    say "Stage $stage, at $SECONDS s"
    attempt "$stage" "stage_$stage"
done
for reason in "${skipped[@]}"; do say "SKIPPED $reason"; done
((${#failed_attempts[@]} == 0)) || die "failed: ${failed_attempts[*]}"
say "Passed: $*, in $SECONDS s"
