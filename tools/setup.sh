# shellcheck shell=bash
# Installing and building, for quickstart.sh, tests/run.sh and the scripts of .ci/ to source. All of
# it talks on stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034  # for the scripts that source this one
cache=${XDG_CACHE_HOME:-~/.cache}/ds4-pager
compiler_launchers=()

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

has_command() {
    command -v "$1" >/dev/null
}

# Each probe is command:NAME, library:PKG_CONFIG_NAME, python:MODULE or file:PATH.
is_present() {
    local name=${1#*:}
    case $1 in
    command:*) has_command "$name" ;;
    library:*) has_command pkg-config && pkg-config --exists "$name" ;;
    python:*) has_command python3 && python3 -c "import $name" 2>/dev/null ;;
    file:*) compgen -G "$name" >/dev/null ;;
    esac
}

# Takes PROBE=PACKAGE pairs, and installs the packages whose probes fail.
install_missing() {
    local pair missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -y)
    for pair; do is_present "${pair%=*}" || missing+=("${pair##*=}"); done
    ((${#missing[@]})) || return 0
    has_command apt-get || die "install your system's equivalents of: ${missing[*]}"
    if ((EUID != 0)); then
        has_command sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    # One stale third-party source fails the update, and need not stop the install.
    "${apt[@]}" update >&2 || say "apt-get update failed; going on with the lists at hand."
    "${apt[@]}" -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >&2 ||
        die "apt-get could not install: ${missing[*]}"
}

# Runs apt-get or apt-cache with state of its own in $work, in which nothing is installed.
# shellcheck disable=SC2154  # the caller's
private_apt() {
    "$1" -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none" \
        -o "Dir::Cache=$work" -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null \
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none "${@:2}"
}

# list_debian_suites deb|deb-src SUITE...: for private_apt.
list_debian_suites() {
    local mirror suite
    # shellcheck disable=SC2016  # for apt to expand
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    [[ $mirror ]] || die "apt lists no Debian mirror. Run apt-get update, on Debian."
    mkdir -p "$work/lists/partial" "$work/archives/partial" "$work/none"
    for suite in "${@:2}"; do echo "$1 $mirror $suite main"; done >"$work/sources.list"
    private_apt apt-get update
}

# pin_debian PACKAGE PREFIX: prints PACKAGE=VERSION for the newest listed version that starts so.
pin_debian() {
    private_apt apt-cache madison "$1" | awk -v prefix="$2" 'index($3, prefix) == 1 { print $1 "=" $3 }' |
        sort -V | tail -n 1 | grep . || die "Debian no longer has $1 $2*. Change the recipe in $0."
}

install_build_tools() {
    install_missing command:g++=build-essential command:cmake=cmake command:ninja=ninja-build \
        command:pkg-config=pkg-config command:python3=python3 \
        file:/etc/ssl/certs/ca-certificates.crt=ca-certificates \
        library:liburing=liburing-dev library:hwloc=libhwloc-dev library:jansson=libjansson-dev \
        library:jemalloc=libjemalloc-dev library:libpcre2-8=libpcre2-dev library:libmd=libmd-dev \
        library:libutf8proc=libutf8proc-dev library:libcurl=libcurl4-openssl-dev \
        library:libmicrohttpd=libmicrohttpd-dev library:libedit=libedit-dev \
        library:libxxhash=libxxhash-dev \
        file:/usr/share/javascript/marked/marked.min.js=libjs-marked "$@"
}

# install_python VENV PACKAGE...: at the versions in tests/requirements.txt.
install_python() {
    local venv=$1 pins=(--constraint "$root/tests/requirements.txt") wanted
    shift
    wanted=$(echo "$*" && cat "${pins[1]}")
    [[ -f $venv/installed && $(<"$venv/installed") == "$wanted" ]] && return
    install_missing python:ensurepip=python3-venv
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "The pinned versions need Python 3.11, so pip will choose older ones."
        pins=()
    fi
    say "Installing Python packages in $venv"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv" || return
    "$venv/bin/python" -m pip install --quiet --no-compile "${pins[@]}" "$@" >&2 || return
    echo "$wanted" >"$venv/installed"
}

# Python's bytecode, without which each process would compile torch again, and ccache.
use_caches() {
    unset PYTHONDONTWRITEBYTECODE
    export PYTHONPYCACHEPREFIX=${PYTHONPYCACHEPREFIX:-$cache/bytecode}
    has_command ccache || return 0
    compiler_launchers=(--no-warn-unused-cli -DCMAKE_{C,CXX,CUDA,HIP}_COMPILER_LAUNCHER=ccache)
    # Clones share their objects, and a miss costs no extra run of the preprocessor.
    export CCACHE_BASEDIR=$root CCACHE_DEPEND=1
}

# with_huge_pages COMMAND...: for malloc, which makes LLVM's programs faster.
with_huge_pages() {
    GLIBC_TUNABLES=${GLIBC_TUNABLES:+$GLIBC_TUNABLES:}glibc.malloc.hugetlb=1 "$@"
}

install_test_packages() {
    install_build_tools library:cmocka=libcmocka-dev command:git=git command:file=file \
        command:groff=groff-base command:strace=strace command:ccache=ccache \
        python:ensurepip=python3-venv
    use_caches
}

install_test_python() {
    local packages
    mapfile -t packages < <(sed -n 's/==.*//p' "$root/tests/requirements.txt")
    install_python "$cache/venv" "${packages[@]}" || die "pip could not install the test tools."
}

# Puts pytest, the references and the Python linters on the PATH.
install_test_tools() {
    install_test_packages
    install_test_python
    PATH=$cache/venv/bin:$PATH
}

install_windows_tools() {
    install_missing command:x86_64-w64-mingw32-g++-posix=g++-mingw-w64-x86-64-posix \
        command:cmake=cmake command:ninja=ninja-build command:pkg-config=pkg-config \
        command:dpkg-source=dpkg-dev 'file:/usr/include/*/sys/queue.h=libc6-dev' \
        file:/usr/share/javascript/marked/marked.min.js=libjs-marked
}

install_lint_tools() {
    install_missing command:shellcheck=shellcheck command:clang-format-19=clang-format-19 \
        command:clang-tidy-19=clang-tidy-19
}

# configure FOLDER CMAKE_OPTION...
configure() {
    local folder=$1 generator=(-G Ninja)
    shift
    [[ -f $folder/CMakeCache.txt ]] && generator=()
    cmake -S "$root" -B "$folder" "${generator[@]}" "${compiler_launchers[@]}" "$@" >&2
}

# build FOLDER CMAKE_OPTION...
build() {
    say "Building in $1"
    configure "$@"
    cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
}

# has_card VENDOR_ID DEVICES_FOLDER: class 03 is a display controller, and 12 an accelerator.
has_card() {
    local device
    for device in "$2"/*; do
        [[ -r $device/vendor && $(<"$device/vendor") == "$1" ]] || continue
        [[ $(<"$device/class") =~ ^0x(03|12) ]] && return
    done
    return 1
}

# advise_on_module BUILD_FOLDER MODULE MAKER TOOLCHAIN: passes on the reason that the build left.
advise_on_module() {
    local reason=$1/why-no-$2.txt
    say "WARNING: there is an $3 GPU here, but this build has no $4 module, and so cannot use it."
    if [[ -f $reason ]]; then say "That is because $(<"$reason")."; fi
}

# advise_on_cards BUILD_FOLDER [DEVICES_FOLDER]: names each card that the build cannot use.
advise_on_cards() {
    local devices=${2:-/sys/bus/pci/devices}
    if has_card 0x1002 "$devices" && [[ ! -f $1/libds4pager-hip.so ]]; then
        advise_on_module "$1" hip AMD ROCm
        say "See $root/docs/rocm.md, then run this again."
    fi
    if has_card 0x10de "$devices" && [[ ! -f $1/libds4pager-cuda.so ]]; then
        advise_on_module "$1" cuda NVIDIA CUDA
        say "It needs CUDA 12 or later (https://developer.nvidia.com/cuda-downloads). Then run this again."
    fi
}
