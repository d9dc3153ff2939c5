#!/usr/bin/env bash
# Compiles and links the AMD module in build-hip6/ or build-hip7/, and checks what can be checked
# without a card.
#
#     .ci/hip-build.sh [--rocm 6|7] [TARGET...]
#
# By default it uses the system's ROCm, or else 7, for every card that docs/amd.md lists.
set -euo pipefail
cd "$(dirname "$0")/.."

rocm=()
if [[ ${1:-} == --rocm ]]; then
    rocm=("${2:?--rocm takes 6 or 7}")
    shift 2
fi
root=$(.ci/hip-toolchain.sh "${rocm[@]}")
major=$(awk '$2 == "HIP_VERSION_MAJOR" { print $3 }' "$root/include/hip/hip_version.h")

(($#)) || set -- gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201 gfx942
readonly targets=("$@")
readonly most_lds_bytes=65536 most_argument_bytes=4096
readonly build=build-hip$major
readonly module=$build/libds4pager-hip.so cuda_module=build/libds4pager-cuda.so

fail() {
    echo "hip-build: $*" >&2
    exit 1
}

llvm() {
    "$root/llvm/bin/$1" "${@:2}"
}

build_module() {
    cmake -B "$build" -G Ninja -DDS4P_WERROR=ON -DDS4P_HIP=ON -DDS4P_CUDA=OFF "-DROCM_PATH=$root" \
        "-DCMAKE_HIP_ARCHITECTURES=$(IFS=';' && echo "${targets[*]}")"
    cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target ds4pager-hip
}

# The module holds a bundle of code objects for each source file. Leaves them as $1/bundle-N.
split_bundles() {
    local fatbin=$1/fatbin offset
    llvm llvm-objcopy --dump-section ".hip_fatbin=$fatbin" "$module" /dev/null
    LC_ALL=C grep -abo __CLANG_OFFLOAD_BUNDLE__ "$fatbin" | while IFS=: read -r offset _; do
        tail -c "+$((offset + 1))" "$fatbin" >"$1/bundle-$offset"
    done
}

# Names each kernel in the notes that spills, uses scratch memory, needs a hostcall or is too large.
unfit_kernels() {
    awk -v lds=$most_lds_bytes -v arguments=$most_argument_bytes '
        $NF == "hidden_hostcall_buffer" { flaw = flaw " hostcall" }
        $1 == ".name:" { name = $2 }
        $1 ~ /^\.(private_segment_fixed_size|vgpr_spill_count):$/ && $2 > 0 ||
        $1 == ".uses_dynamic_stack:" && $2 == "true" ||
        $1 == ".group_segment_fixed_size:" && $2 > lds ||
        $1 == ".kernarg_segment_size:" && $2 > arguments { flaw = flaw " " $1 $2 }
        $1 == ".wavefront_size:" { if (flaw) print name flaw; flaw = "" }' "$1"
}

# largest FIELD NOTES
largest() {
    awk -v field=".$1:" '$1 == field && $2 > most { most = $2 } END { print most + 0 }' "$2"
}

# Patterns for the instructions that a target's speed depends on.
wanted_instructions() {
    case $1 in
    gfx11* | gfx12*) echo v_dot4_i32_iu8 'v_dot2.*_f32_f16' v_wmma_f32_16x16x16_f16 ;;
    *) echo 'v_dot4c?_i32_i8' 'v_dot2c?_f32_f16' ;;
    esac
}

# Prints a line for a sound target, and for any other its flaws, on stderr.
check_target() {
    local work=$1 target=$2 bundle kernels flaws wanted patterns
    local code=$work/$target.code notes=$work/$target.notes listing=$work/$target.s
    for bundle in "$work"/bundle-*; do
        llvm clang-offload-bundler --unbundle --type=o "--input=$bundle" "--output=$code" \
            "--targets=hipv4-amdgcn-amd-amdhsa--$target"
        llvm llvm-readelf --notes "$code" >>"$notes"
        llvm llvm-objdump -d "$code" >>"$listing"
    done
    kernels=$(grep -c '\.wavefront_size:' "$notes") || fail "$target has no kernels"
    flaws=$(unfit_kernels "$notes" | llvm llvm-cxxfilt)
    read -ra patterns < <(wanted_instructions "$target")
    for wanted in "${patterns[@]}"; do
        grep -Eq "$wanted" "$listing" || flaws+=$'\n'"no kernel uses $wanted"
    done
    rm "$listing"
    if [[ $flaws ]]; then
        echo "$target is unfit:"$'\n'"$flaws" >&2
        unfit+=("$target")
        return
    fi
    echo "$target: $kernels kernels, with at most $(largest vgpr_count "$notes") registers and" \
        "$(largest group_segment_fixed_size "$notes") bytes of LDS; dot products; no hostcall," \
        "spill or scratch"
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
    if [[ -x $root/host/run ]]; then count=("$root/host/run" "$1/count"); fi
    cards=$("${count[@]}" "$module")
    [[ $cards == 0 || -e /dev/kfd ]] || fail "the module sees $cards cards without a driver"
    echo "The module loads and sees $cards cards."
    if [[ -f $cuda_module ]]; then
        "${count[@]}" "$module" $cuda_module >/dev/null
        echo "It shares a process with the CUDA module."
    elif [[ ${CI:-} == true ]] && command -v nvcc >/dev/null; then
        fail "$cuda_module is missing. Run the release stage first."
    else
        echo "SKIPPED loading it beside the CUDA module, which has not been built."
    fi
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
build_module
check_loading "$work"
split_bundles "$work"
unfit=()
for target in "${targets[@]}"; do check_target "$work" "$target"; done
((${#unfit[@]} == 0)) || fail "the code is unfit for ${unfit[*]}"
