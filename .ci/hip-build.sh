#!/usr/bin/env bash
# Compiles and links the AMD module in build-hip6/ or build-hip7/, and checks what can be checked
# without a card.
#
#     .ci/hip-build.sh [--rocm 6|7] [TARGET...]
#
# By default it uses the system's ROCm, or else 7, for every card that docs/amd.md lists.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"
cd "$root"

rocm=()
if [[ ${1:-} == --rocm ]]; then
    rocm=("${2:?--rocm takes 6 or 7}")
    shift 2
fi
toolchain=$(.ci/hip-toolchain.sh "${rocm[@]}")
major=$(awk '$2 == "HIP_VERSION_MAJOR" { print $3 }' "$toolchain/include/hip/hip_version.h")

(($#)) || set -- gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201 gfx942
readonly targets=("$@")
readonly build=build-hip$major
readonly module=$build/libds4pager-hip.so cuda_module=build/libds4pager-cuda.so

# clang alone reads that variable, so the commands that ninja and ccache see stay a user's own.
build_module() {
    use_caches
    configure "$build" -DDS4P_WERROR=ON -DDS4P_HIP=ON -DDS4P_CUDA=OFF "-DROCM_PATH=$toolchain" \
        "-DCMAKE_HIP_ARCHITECTURES=$(IFS=';' && echo "${targets[*]}")"
    .ci/precompile_hip.py "$build" "$build/precompiled"
    CCC_OVERRIDE_OPTIONS="# +-Xclang +-include-pch +-Xclang +precompiled" cmake --build "$build" \
        --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target ds4pager-hip
}

check_loading() {
    cc -I. -x c -o "$1/count" - <<'PROGRAM'
#include "kernels/device.h"
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <string.h>

static const struct backend *load(const char *path) {
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct backend *(*entry)(void) = module ? dlsym(module, "ds4p_backend") : NULL;
    if (!entry) errx(1, "%s", dlerror());
    if (entry()->abi != BACKEND_ABI) errx(1, "the ABI of %s differs from the C compiler's", path);
    return entry();
}

/* Asked for a card that is not there, a module says which runtime it has reached. */
static void expect_runtime(const struct backend *backend, const char *runtime) {
    device_fault fault = backend->describe(9999, &(struct device_info){0});
    if (!fault || !strstr(fault, runtime)) errx(1, "%s's module said: %s", runtime, fault);
}

/* The HIP module, and perhaps the CUDA one. */
int main(int argc, char **argv) {
    const struct backend *hip = load(argv[1]);
    if (argc > 2) expect_runtime(load(argv[2]), "CUDA");
    expect_runtime(hip, "HIP");
    uint32_t count;
    device_fault fault = hip->count(&count);
    if (fault) errx(1, "%s", fault);
    printf("%u\n", count);
}
PROGRAM
    local cards count=("$1/count")
    if [[ -x $toolchain/host/run ]]; then count=("$toolchain/host/run" "$1/count"); fi
    cards=$("${count[@]}" "$module")
    [[ $cards == 0 || -e /dev/kfd ]] || die "the module sees $cards cards without a driver"
    echo "The module loads and sees $cards cards."
    if [[ -f $cuda_module ]]; then
        "${count[@]}" "$module" $cuda_module >/dev/null
        echo "It shares a process with the CUDA module."
    else
        echo "SKIPPED loading it beside the CUDA module, which has not been built."
    fi
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
build_module
check_loading "$work"
.ci/inspect_kernels.py "$module" "${targets[@]}" --llvm "$toolchain/llvm/bin"
