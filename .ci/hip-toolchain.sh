#!/usr/bin/env bash
# Prints the root of a HIP toolchain that needs no GPU: the system's ROCm, or else one assembled in
# the cache from conda-forge's runtime and Debian's headers, for clang 19. The assembled one is for
# checking that the code builds; do not ship what it links.
set -euo pipefail

readonly runtime_version=6.3.3 device_libs_version=6.4.3
# conda-forge's runtime has no headers, and Debian 12's are too old for clang 19.
readonly header_suite=forky header_major=6
readonly prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ds4-pager/hip
readonly recipe="$runtime_version $device_libs_version $header_suite"

fail() {
    echo "hip-toolchain: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "there is no ROCm here, and no $1 to stand in for it. $2"
}

# Unpacks the headers' package into $1/files, leaving the system's apt state alone.
download_headers() {
    local work=$1 mirror
    # shellcheck disable=SC2016  # the field is apt's to expand
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    [[ $mirror ]] || fail "apt lists no Debian mirror. Run apt-get update on Debian, or install ROCm."
    mkdir -p "$work/lists/partial" "$work/none"
    echo "deb $mirror $header_suite main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Cache=$work"
        -o "Dir::Etc::SourceParts=$work/none" -o "Dir::State::Lists=$work/lists"
        -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download libamdhip64-dev && dpkg-deb -x ./*.deb files)
}

install_headers() {
    local usr=$1/usr major
    major=$(awk '$2 == "HIP_VERSION_MAJOR" { print $3 }' "$usr/include/hip/hip_version.h")
    [[ $major == "$header_major" ]] ||
        fail "Debian $header_suite now has HIP $major headers, but the runtime is $runtime_version." \
            "Change the versions at the top of $0, or install ROCm."
    mkdir -p "$prefix/lib/cmake/hip"
    cp -r "$usr/include/hip" "$prefix/include/"
    cp -r "$usr/share/hip" "$prefix/share/"
    cp "$usr"/lib/*/cmake/hip/hip-config*.cmake "$prefix/lib/cmake/hip/"
    # Debian keeps libraries one folder deeper than ROCm does.
    sed -i 's,/\.\./\.\./\.\./\.\./,/../../../,;s,lib/x86_64-linux-gnu,lib,' \
        "$prefix/lib/cmake/hip/hip-config.cmake"
}

assemble() {
    need micromamba "Install micromamba, or ROCm 6 or 7."
    need apt-get "Install ROCm 6 or 7."
    need clang++-19 "Install clang-19, lld-19, llvm-19, clang-tools-19 and libclang-rt-19-dev."
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge \
        "hip-runtime-amd=$runtime_version" "rocm-device-libs=$device_libs_version"
    download_headers "$work"
    install_headers "$work/files"
    ln -s lib/amdgcn "$prefix/amdgcn"
    echo "$recipe" >"$prefix/recipe"
}

for root in "${ROCM_PATH:-}" /opt/rocm; do
    if [[ $root && -x $root/llvm/bin/clang++ && -f $root/include/hip/hip_runtime.h ]]; then
        echo "$root"
        exit
    fi
done
[[ -f $prefix/recipe && $(<"$prefix/recipe") == "$recipe" ]] || assemble >&2
echo "$prefix"
