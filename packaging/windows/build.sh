#!/usr/bin/env bash
# Builds the zip for Windows in build-windows/, and prints its path. It needs Debian, with micromamba
# or ROCm 6, and installs the rest.
#
#     packaging/windows/build.sh [TARGET...]        by default, every Radeon that docs/amd.md lists
#     packaging/windows/build.sh --kernels FOLDER   with what .ci/hip-build.sh --rocm 6 has built there
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../../tools/setup.sh"

kernels=
if [[ ${1:-} == --kernels && $# == 2 ]]; then
    [[ -f $2/libds4pager-hip.so ]] || die "$2 has no AMD module. Leave --kernels out, to build one."
    kernels=$(realpath "$2")
else
    for target; do
        [[ $target =~ ^gfx[0-9a-f]+$ ]] || die "'$target' is not a target, such as gfx1100. See the top of $0."
    done
fi
cd "$root"

grep -qx ID=debian /etc/os-release || die "the build for Windows needs Debian. A container will do."
install_windows_tools
if [[ ! $kernels ]]; then
    # shellcheck disable=SC2119  # nothing more to install
    install_build_tools
    .ci/hip-build.sh --rocm 6 "$@" >&2
    kernels=$root/build-hip6
fi
libraries=$(packaging/windows/dependencies.sh)

use_caches
build build-windows --toolchain "$root/packaging/windows/toolchain.cmake" "-DDS4P_WERROR=${CI:-OFF}" \
    "-DDS4P_WINDOWS_LIBRARIES=$libraries" -DDS4P_HIP=ON "-DDS4P_HIP_BUILD=$kernels" -DDS4P_CUDA=OFF
rm -f build-windows/*.zip
(cd build-windows && cpack >&2)
echo "$root"/build-windows/*.zip
