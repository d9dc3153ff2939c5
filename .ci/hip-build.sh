#!/usr/bin/env bash
# Compiles and links the AMD module in build-hip/, and checks what can be checked without a card.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly targets=(gfx1100 gfx1101 gfx1151 gfx1201)
readonly build=build-hip
readonly module=$build/libds4pager-hip.so
root=$(.ci/hip-toolchain.sh)

fail() {
    echo "hip-build: $*" >&2
    exit 1
}

# Runs an LLVM program: ROCm's own, or else the distribution's.
llvm() {
    local program=$root/llvm/bin/$1
    [[ -x $program ]] || program=$1-19
    "$program" "${@:2}"
}

build_module() {
    local options=()
    if [[ ! -x $root/llvm/bin/clang++ ]]; then
        # This runtime needs the newer libstdc++ that lies beside it.
        options=(-DCMAKE_HIP_COMPILER=clang++-19
            "-DCMAKE_HIP_FLAGS=-L$root/lib -Wl,-rpath,$root/lib -Wno-unused-command-line-argument")
    fi
    export ROCM_PATH=$root
    cmake -B $build -G Ninja -DDS4P_WERROR=ON -DDS4P_HIP=ON -DDS4P_CUDA=OFF "${options[@]}" \
        "-DCMAKE_HIP_ARCHITECTURES=$(IFS=';' && echo "${targets[*]}")"
    cmake --build $build --target ds4pager-hip
}

# The module holds a bundle of code objects for each source file. Leaves them as $1/bundle-N.
split_bundles() {
    local fatbin=$1/fatbin offset
    llvm llvm-objcopy --dump-section ".hip_fatbin=$fatbin" $module /dev/null
    LC_ALL=C grep -abo __CLANG_OFFLOAD_BUNDLE__ "$fatbin" | while IFS=: read -r offset _; do
        tail -c "+$((offset + 1))" "$fatbin" >"$1/bundle-$offset"
    done
}

# Names each kernel in the notes that spills, uses scratch memory or needs a hostcall.
unfit_kernels() {
    awk '$NF == "hidden_hostcall_buffer" { flaw = flaw " hostcall" }
         $1 == ".name:" { name = $2 }
         $1 ~ /^\.(private_segment_fixed_size|vgpr_spill_count):$/ && $2 > 0 { flaw = flaw " " $1 $2 }
         $1 == ".wavefront_size:" { if (flaw) print name flaw; flaw = "" }' "$1"
}

check_target() {
    local work=$1 target=$2 bundle kernels unfit
    for bundle in "$work"/bundle-*; do
        llvm clang-offload-bundler --unbundle --type=o "--input=$bundle" "--output=$work/code" \
            "--targets=hipv4-amdgcn-amd-amdhsa--$target"
        llvm llvm-readelf --notes "$work/code" >>"$work/$target.notes"
        llvm llvm-objdump -d "$work/code" >>"$work/$target.s"
    done
    kernels=$(grep -c '\.wavefront_size:' "$work/$target.notes") || fail "$target has no kernels"
    unfit=$(unfit_kernels "$work/$target.notes")
    [[ -z $unfit ]] || fail "these kernels are unfit for $target:"$'\n'"$(llvm llvm-cxxfilt <<<"$unfit")"
    grep -q v_dot4_i32_iu8 "$work/$target.s" || fail "$target has no integer dot products"
    echo "$target: $kernels kernels; integer dot products; no hostcall, spill or scratch"
}

check_loading() {
    cc -I. -x c -o "$1/count" - <<'PROGRAM'
#include "kernels/device.h"
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *module = dlopen(argv[argc - 1], RTLD_NOW);
    const struct backend *(*entry)(void) = module ? dlsym(module, "ds4p_backend") : NULL;
    if (!entry) errx(1, "%s", dlerror());
    if (entry()->abi != BACKEND_ABI) errx(1, "the module's ABI differs from the C compiler's");
    uint32_t count;
    device_fault fault = entry()->count(&count);
    if (fault) errx(1, "%s", fault);
    printf("%u\n", count);
}
PROGRAM
    local cards
    cards=$("$1/count" $module)
    [[ $cards == 0 || -e /dev/kfd ]] || fail "the module sees $cards cards without a driver"
    echo "The module loads and sees $cards cards."
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
build_module
check_loading "$work"
split_bundles "$work"
for target in "${targets[@]}"; do check_target "$work" "$target"; done
