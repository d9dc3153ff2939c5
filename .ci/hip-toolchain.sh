#!/usr/bin/env bash
# Prints the root of a HIP toolchain that needs no GPU: the system's ROCm if it has that major
# version, or else one assembled in the cache, on Debian. By default, any of the system's, or else 7.
#
#     .ci/hip-toolchain.sh [6|7]
#
# LLVM's programs are in ROOT/llvm/bin. An assembled root compiles against the system's C and C++
# libraries, but its runtime needs newer ones: `ROOT/host/run PROGRAM` supplies them. It is for
# checking the code; do not ship what it links.
# shellcheck disable=SC2016  # those are for apt, CMake and host/run to expand
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"

readonly multiarch=lib/x86_64-linux-gnu
wanted=${1:-}
[[ $# -le 1 && $wanted =~ ^[67]?$ ]] || die "there is no recipe for ROCm $*. Choose 6 or 7."

# major_version ROOT
major_version() {
    awk '$2 == "HIP_VERSION_MAJOR" { print $3 }' "$1/include/hip/hip_version.h"
}

system_rocm() {
    local folder
    for folder in ${ROCM_PATH:+"$ROCM_PATH"} /opt/rocm /opt/rocm/core /opt/rocm/core-* /opt/rocm-*; do
        [[ -x $folder/llvm/bin/clang++ && -f $folder/include/hip/hip_version.h ]] || continue
        [[ -z $wanted || $(major_version "$folder") == "$wanted" ]] && echo "$folder" && return
    done
    return 1
}

# Lays out the distribution's LLVM as ROCm's own. clang takes the ROCm that its file lies in, and so
# is copied.
add_llvm() {
    local version=$1 program
    local llvm=/usr/lib/llvm-$version
    mkdir -p "$prefix/llvm/bin" "$prefix/llvm/lib"
    cp "$llvm/bin/clang" "$prefix/llvm/bin/"
    ln -s clang "$prefix/llvm/bin/clang++"
    ln -s "$llvm/lib/clang" "$prefix/llvm/lib/"
    # What the runtime needs is in host/, out of the linker's sight.
    echo -Wl,--allow-shlib-undefined >"$prefix/llvm/bin/clang++.cfg"
    for program in "$llvm"/bin/{lld,ld.lld,llvm-*,clang-offload-*,clang-linker-wrapper}; do
        ln -s "$program" "$prefix/llvm/bin/"
    done
}

# add_runner COMMAND: writes host/run, which starts a program through it.
add_runner() {
    printf '#!/bin/sh\nhost=$(dirname "$0")\nexec %s "$@"\n' "$1" >"$prefix/host/run"
    chmod +x "$prefix/host/run"
}

install_llvm() {
    local bin=file:/usr/lib/llvm-$1/bin
    install_missing "$bin/clang=clang-$1" "$bin/lld=lld-$1" "$bin/llvm-objdump=llvm-$1" \
        "$bin/clang-offload-bundler=clang-tools-$1" \
        "file:/usr/lib/llvm-$1/lib/clang/$1/lib/linux/libclang_rt.builtins*=libclang-rt-$1-dev"
}

# Debian drops a package's old revisions, so this pins the release, and follows it from experimental
# to sid and forky.
assemble_7() {
    local release=7.2 llvm=22 usr=$work/files/usr package packages=()
    install_llvm $llvm
    list_debian_suites deb experimental sid forky
    for package in libamdhip64-dev libamdhip64-7 libhsa-runtime64-1 rocm-device-libs-$llvm; do
        packages+=("$(pin_debian "$package" $release.)")
    done
    # With what the runtime loads at its start. Its compiler, comgr, is large and is loaded on demand.
    (cd "$work" && private_apt apt-get download "${packages[@]}" libc6 libgcc-s1 libstdc++6 \
        libelf1t64 libdrm2 libdrm-amdgpu1 libnuma1 zlib1g libzstd1)
    for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/files"; done

    mkdir -p "$prefix"/{bin,include,lib/cmake,share}
    mv "$usr/include/hip" "$prefix/include/"
    mv "$usr/share/hip" "$prefix/share/"
    mv "$usr/lib/llvm-$llvm/lib/clang/$llvm/amdgcn" "$prefix/"
    mv "$usr/$multiarch"/libamdhip64.so* "$prefix/lib/"
    mv "$usr/$multiarch"/cmake/{hip,hip-lang} "$prefix/lib/cmake/"
    # Debian keeps libraries one folder deeper than ROCm does.
    sed -i -e "s,/\.\./\.\./\.\./\.\./,/../../../,;s,/$multiarch,/lib,g" \
        -e '0,/^get_filename_component(_IMPORT_PREFIX "${_IMPORT_PREFIX}" PATH)/{//d}' \
        -e '/find_dependency(\(amd_comgr\|hsa-runtime64\)/d' "$prefix"/lib/cmake/*/*.cmake
    add_llvm $llvm

    mv "$usr/$multiarch" "$prefix/host"
    add_runner '"$host/ld-linux-x86-64.so.2" --library-path "$host"'
}

# conda-forge and PyPI keep every version for good. The first has the runtime but no headers, and
# Triton's wheel has those of HIP 6.2.
assemble_6() {
    local runtime=6.3.3 device_libs=6.4.3 triton=3.4.0 llvm=19
    has_command micromamba || die "there is no ROCm 6 here. Install it, or micromamba."
    install_llvm $llvm
    install_missing python:pip=python3-pip command:unzip=unzip
    micromamba create -q -y -p "$prefix/host" -c conda-forge "hip-runtime-amd=$runtime" \
        "rocm-device-libs=$device_libs"
    python3 -m pip download -q --disable-pip-version-check --no-deps --only-binary :all: \
        --python-version 3.11 -d "$work" "triton==$triton"
    unzip -q "$work"/triton-*.whl 'triton/backends/amd/include/hip/*' -d "$work"

    mkdir -p "$prefix"/{bin,lib/cmake,share/hip}
    mv "$work/triton/backends/amd/include" "$prefix/"
    awk '$2 ~ /^HIP_VERSION_(MAJOR|MINOR|PATCH)$/ { print $2 "=" $3 }' \
        "$prefix/include/hip/hip_version.h" >"$prefix/share/hip/version"
    mv "$prefix/host/lib/amdgcn" "$prefix/host/lib"/libamdhip64.so* "$prefix/lib/"
    ln -s lib/amdgcn "$prefix/"
    mv "$prefix/host/lib/cmake/hip-lang" "$prefix/lib/cmake/"
    add_llvm $llvm
    add_runner 'env "LD_LIBRARY_PATH=$host/lib"'
}

system_rocm && exit
readonly major=${wanted:-7}
grep -qx ID=debian /etc/os-release || die "there is no ROCm $major here. See docs/rocm.md."
readonly assembled=$cache/rocm-$major
recipe=$(declare -f "assemble_$major" add_llvm add_runner | sha256sum)
mkdir -p "$cache"
exec 9>"$assembled.lock"
flock 9
if [[ ! -x $assembled/llvm/bin/lld || $(<"$assembled/recipe") != "$recipe" ]]; then
    say "Assembling ROCm $major in $assembled"
    work=$(mktemp -d "$assembled.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    prefix=$work/root
    "assemble_$major" >&2
    echo "$recipe" >"$prefix/recipe"
    rm -rf "$assembled"
    mv "$prefix" "$assembled"
fi
echo "$assembled"
