#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#
#     tests/run.sh [release] [hip] [radeon] [address] [thread] [granite]
#
# By default it runs all but granite, which takes ten minutes by itself.
# DS4P_TEST_DEVICE=hip:0 or cuda:0 runs the release stage's tests on that card. With CI=true, a
# reference or toolchain that cannot be installed is a failure rather than a skip.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"
cd "$root"

readonly usual_stages=(release hip radeon address thread)
readonly stages=("${usual_stages[@]}" granite)
readonly llama_build=9222
readonly radeon_targets=(gfx1100 gfx1151 gfx1201)
# Each Python worker loads torch, and the program under test has threads of its own.
readonly workers=$(($(nproc) < 4 ? $(nproc) : 4))
# Going on after a race can take minutes.
export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
skipped=()
declare -A rocm_roots

skip() {
    [[ ${CI:-} != true ]] || die "CI may not skip $*"
    skipped+=("$*")
}

install_llama_cpp() {
    [[ -x $cache/llama/bin/llama-perplexity || ${DS4P_LLAMA_BIN:-} ]] && return
    if has_command micromamba; then
        say "Installing llama.cpp in $cache/llama"
        micromamba create -q -y -p "$cache/llama" -c conda-forge "llama.cpp=$llama_build=cpu*" &&
            return
    fi
    has_command llama-perplexity ||
        skip "all that needs llama.cpp: install micromamba, or set DS4P_LLAMA_BIN."
}

# in_build FOLDER COMMAND...
in_build() {
    local launcher=()
    # Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
    if [[ $1 != build ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
    DS4P_BUILD=$root/$1 "${launcher[@]}" "${@:2}"
}

# run_pytest FOLDER OPTION...
run_pytest() {
    # Not exported, since nproc obeys it and the builds would use one core.
    OMP_NUM_THREADS=1 in_build "$1" python -m pytest -q -n "$workers" "${@:2}"
}

# run_tests FOLDER PYTEST_OPTION...
run_tests() {
    in_build "$1" ctest --test-dir "$1" --output-on-failure --no-tests=error -j "$workers"
    run_pytest "$@"
}

stage_release() {
    install_llama_cpp
    # Ubuntu has Chromium only as a snap.
    if grep -qx ID=debian /etc/os-release; then install_missing command:chromium=chromium; fi
    # A newer compiler's new warning should stop the project's CI, not a user's tests.
    build build -DDS4P_TESTS=ON "-DDS4P_WERROR=${CI:-OFF}"
    advise_on_cards build
    run_tests build
}

# build_for_amd ROCM_MAJOR: once in a run. Without that ROCm, its root is left empty.
build_for_amd() {
    [[ -v rocm_roots[$1] ]] && return
    if rocm_roots[$1]=$(.ci/hip-toolchain.sh "$1"); then
        .ci/hip-build.sh --rocm "$1"
    else
        skip "the code of ROCm $1: it needs that ROCm, or Debian with micromamba."
    fi
}

stage_hip() {
    local major
    if [[ ${CI:-} == true && ! -f build/libds4pager-cuda.so ]] && has_command nvcc; then
        die "the AMD module is to be loaded beside the CUDA one. Run the release stage first."
    fi
    for major in 6 7; do
        build_for_amd $major
        [[ ${rocm_roots[$major]} ]] || continue
        DS4P_ROCM_ROOT=${rocm_roots[$major]} run_pytest build tests/machine_code
    done
    [[ ${rocm_roots[7]} ]] || return 0
    DS4P_ROCM_ROOT=${rocm_roots[7]} run_pytest build tests/toolchains/test_real_rocm.py
}

# run_interpreted PYTEST_OPTION...
run_interpreted() {
    configure build -DDS4P_TESTS=ON "-DDS4P_WERROR=${CI:-OFF}" "-DDS4P_RADEON_ROCM=${rocm_roots[7]}"
    cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target radeon_tests
    DS4P_TEST_DEVICE=cpu run_pytest build "$@"
}

stage_radeon() {
    build_for_amd 6
    build_for_amd 7
    [[ ${rocm_roots[7]} ]] || return 0
    rm -rf build-hip?/reach
    run_interpreted tests/radeon --ignore tests/radeon/test_granite.py
    python tests/radeon/reach.py "${radeon_targets[@]/#/build-hip7/reach/}"
}

stage_granite() {
    install_llama_cpp
    build_for_amd 7
    [[ ${rocm_roots[7]} ]] || return 0
    run_interpreted tests/radeon/test_granite.py -raP
}

# stage_sanitized NAME SANITIZERS
stage_sanitized() {
    build "build-$1" -DDS4P_TESTS=ON "-DDS4P_SANITIZE=$2" -DCMAKE_BUILD_TYPE=RelWithDebInfo \
        -DDS4P_HIP=OFF -DDS4P_CUDA=OFF
    DS4P_TEST_DEVICE=cpu run_tests "build-$1" -m sanitize
}

(($#)) || set -- "${usual_stages[@]}"
for stage; do
    [[ " ${stages[*]} " == *" $stage "* && $stage != *' '* ]] ||
        die "there is no stage '$stage'. Choose from: ${stages[*]}."
done

install_test_tools
for stage; do
    say "Stage $stage, at $SECONDS s"
    case $stage in
    address) stage_sanitized address address,undefined ;;
    thread) stage_sanitized thread thread ;;
    *) "stage_$stage" ;;
    esac
done
for reason in "${skipped[@]}"; do say "SKIPPED $reason"; done
say "Passed: $*, in $SECONDS s"
