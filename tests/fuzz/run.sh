#!/usr/bin/env bash
# Runs fuzz targets under ASan and UBSan, one after another. It needs clang with libFuzzer.
#
#     tests/fuzz/run.sh [SECONDS [TARGET...]]      by default, 600 seconds of each fuzz_TARGET.c
#
# Each target's corpus, and any input that fails, stay in build-fuzz/fuzz/.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../../tools/setup.sh"
cd "$root"

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(basename -s .c tests/fuzz/fuzz_*.c | cut -d_ -f2-)

export DS4P_FUZZ_MODEL=$root/build-fuzz/fuzz/small.gguf
install_test_tools
build build
CC=${CC:-clang} CXX=${CXX:-clang++} configure build-fuzz -DDS4P_TESTS=ON -DDS4P_HIP=OFF \
    -DDS4P_CUDA=OFF -DDS4P_SANITIZE=address,undefined,fuzzer-no-link
for target in "${targets[@]}"; do
    corpus=build-fuzz/fuzz/$target
    mkdir -p "$corpus"
    cmake --build build-fuzz --target "fuzz_$target"
    PYTHONPATH=tests:bench:tools python tests/fuzz/seeds.py "$target" "$corpus"
    "build-fuzz/fuzz_$target" "$corpus" "-artifact_prefix=$corpus-" "-max_total_time=$seconds" \
        -timeout=60 -malloc_limit_mb=512 -close_fd_mask=3 -print_final_stats=1
done
