#!/usr/bin/env bash
# Installs the cross-compiler, builds the libraries that the program needs on Windows into the cache,
# and prints their folder. toolchain.cmake looks for them there.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../../tools/setup.sh"

readonly here=$root/packaging/windows built=$cache/windows release=trixie
# Debian's source packages. It drops their old revisions, so these pin the release, and take its fixes.
readonly packages=(curl=8.14.1 hwloc=2.12.0 jansson=2.14 libmd=1.1.0 libmicrohttpd=1.0.1 pcre2=10.46
    utf8proc=2.9.0 xxhash=0.8.3)

fetch_sources() {
    local package pinned=()
    list_debian_suites deb-src $release
    for package in "${packages[@]}"; do pinned+=("$(pin_debian "${package%=*}" "${package#*=}-")"); done
    mkdir "$work/archives/sources" "$work/sources"
    (cd "$work/archives/sources" && private_apt apt-get source --only-source --download-only "${pinned[@]}")
    for package in "${packages[@]}"; do
        # apt has checked them against the archive's signature.
        dpkg-source -q --no-check --no-copy -x "$work/archives/sources/${package%=*}"_*.dsc \
            "$work/sources/${package/=/-}"
    done
    printf '%s\n' "${pinned[@]}" >"$work/debian-sources.txt"
}

grep -qx ID=debian /etc/os-release || die "the build for Windows needs Debian. A container will do."
install_windows_tools
recipe=$({ echo "${packages[*]}" && cat "$here"/dependencies/*; } | sha256sum)
mkdir -p "$cache"
exec 9>"$built.lock"
flock 9
if ! grep -sqxF "$recipe" "$built/recipe"; then
    say "Building the libraries for Windows in $built"
    work=$(mktemp -d "$built.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    {
        fetch_sources
        cmake -S "$here/dependencies" -B "$work/build" -G Ninja --toolchain "$here/toolchain.cmake" \
            -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_MESSAGE=NEVER "-DSOURCES=$work/sources"
        cmake --build "$work/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
        cmake --install "$work/build" --prefix "$work/root"
    } >&2
    mv "$work/debian-sources.txt" "$work/root/licences/"
    echo "$recipe" >"$work/root/recipe"
    rm -rf "$built"
    mv "$work/root" "$built"
fi
echo "$built"
