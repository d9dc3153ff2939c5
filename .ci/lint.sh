#!/usr/bin/env bash
# Checks the format and style of every source file, tests included. Runs every check before failing.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"
cd "$root"

failures=()

# sources PATHSPEC...: the project's files, committed or not, for xargs -0.
sources() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

lint_clang_format() {
    sources '*.c' '*.h' '*.cpp' '*.hip' | xargs -0 clang-format-19 --dry-run --Werror
}

# The host shim's commands serve for the HIP sources. The Radeon interpreter needs HIP's headers.
lint_clang_tidy() {
    local rocm
    if ! rocm=$(.ci/hip-toolchain.sh); then
        [[ ${CI:-} != true ]] || return 1
        say "SKIPPED the Radeon interpreter"
    fi
    configure build-lint -DDS4P_TESTS=ON -DDS4P_HIP=OFF -DDS4P_CUDA=OFF --log-level=WARNING \
        "-DDS4P_RADEON_ROCM=$rocm" &&
        with_huge_pages run-clang-tidy-19 -p build-lint -quiet -j "$(nproc)" 2>&1 |
        sed -E '/^(\[.*\] .*clang-tidy|[0-9]+ warnings? generated|$)/d'
}

lint_includes() {
    sources '*.c' '*.h' '*.cpp' '*.hip' | xargs -0 .ci/check_includes.py
}

lint_shellcheck() {
    sources '*.sh' .ci/run | xargs -0 shellcheck --external-sources
}

lint_ruff() {
    ruff check
}

lint_ruff_format() {
    ruff format --check
}

lint_mypy() {
    sources '*.py' ':!tests' | xargs -0 mypy
}

install_test_tools
install_lint_tools

(($#)) || set -- clang_format includes shellcheck ruff ruff_format mypy clang_tidy
for check; do
    say "$check"
    "lint_$check" || failures+=("$check")
done
((${#failures[@]} == 0)) || die "failed: ${failures[*]}"
say "Passed: $*, in $SECONDS s"
