#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#
#     tests/run.sh [release] [hip] [address] [thread]      by default, all four stages
#
# DS4P_TEST_DEVICE=hip:0 or cuda:0 runs the release stage's tests on that card. With CI=true, a
# reference or toolchain that cannot be installed is a failure rather than a skip.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"
cd "$root"

readonly llama_build=9222
# Each Python worker loads torch, and the program under test has threads of its own.
readonly workers=$(($(nproc) < 4 ? $(nproc) : 4))
# Going on after a race can take minutes.
export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
skipped=()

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
        skip "the comparisons with llama.cpp: install micromamba, or set DS4P_LLAMA_BIN."
}

# run_tests FOLDER PYTEST_OPTION...
run_tests() {
    local folder=$1 launcher=()
    shift
    # Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
    if [[ $folder != build ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
    "${launcher[@]}" ctest --test-dir "$folder" --output-on-failure --no-tests=error -j "$workers"
    # Not exported, since nproc obeys it and the builds would use one core.
    OMP_NUM_THREADS=1 DS4P_BUILD=$root/$folder "${launcher[@]}" python -m pytest -q -n "$workers" "$@"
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

stage_hip() {
    if [[ ! -x ${ROCM_PATH:-/opt/rocm}/llvm/bin/clang++ ]]; then
        if ! has_command micromamba || ! grep -qx ID=debian /etc/os-release; then
            skip "the AMD build: it needs ROCm, or micromamba on Debian."
            return
        fi
        install_missing command:clang++-19=clang-19 command:ld.lld-19=lld-19 \
            command:llvm-objdump-19=llvm-19 command:clang-offload-bundler-19=clang-tools-19 \
            'file:/usr/lib/llvm-19/lib/clang/19/lib/linux/libclang_rt.builtins*=libclang-rt-19-dev'
    fi
    .ci/hip-build.sh
}

# stage_sanitized NAME SANITIZERS
stage_sanitized() {
    build "build-$1" -DDS4P_TESTS=ON "-DDS4P_SANITIZE=$2" -DCMAKE_BUILD_TYPE=RelWithDebInfo \
        -DDS4P_HIP=OFF -DDS4P_CUDA=OFF
    DS4P_TEST_DEVICE=cpu run_tests "build-$1" -m sanitize
}

(($#)) || set -- release hip address thread
for stage; do
    [[ $stage =~ ^(release|hip|address|thread)$ ]] ||
        die "there is no stage '$stage'. Choose from release, hip, address and thread."
done

install_test_tools
for stage; do
    say "Stage $stage, at $SECONDS s"
    case $stage in
    release) stage_release ;;
    hip) stage_hip ;;
    address) stage_sanitized address address,undefined ;;
    thread) stage_sanitized thread thread ;;
    esac
done
for reason in "${skipped[@]}"; do say "SKIPPED $reason"; done
say "Passed: $*, in $SECONDS s"
