#!/usr/bin/env bash
# Installs what is missing, builds ds4-pager and runs a model.
#
#     tools/quickstart.sh [options of `ds4-pager run`]
#     tools/quickstart.sh --build-only
#
# With no -m or -hf it runs a small model, under budgets that make all three tiers work.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

folder=${DS4P_BUILD:-$root/build}
program=$folder/ds4-pager
name=granite-3.1-1b-a400m-instruct
published=bartowski/$name-GGUF:Q4_K_M checkpoint=ibm-granite/$name
arguments=("$@")

# Whether any of these options is among the user's.
was_given() {
    local argument option
    for argument in "${arguments[@]}"; do
        for option; do [[ ${argument%%=*} == "$option" ]] && return; done
    done
    return 1
}

# Succeeds or fails as the command does, but Ctrl-C ends the script.
attempt() {
    local status=0
    "$@" || status=$?
    ((status != 130 && status != 143)) || exit "$status"
    return "$status"
}

# Sets `model` to its options, and `experts` to how many it has.
choose_model() {
    local generated=$cache/generated.gguf
    mkdir -p "$cache"
    experts=768
    say "No model was named, so this runs IBM's $name."
    if attempt "$program" tokenize -hf "$published" -p "" >/dev/null; then
        model=(-hf "$published")
    elif attempt "$program" tokenize -hf "$checkpoint" -p "" >/dev/null; then
        say "The published GGUF cannot be had. Running IBM's own checkpoint."
        model=(-hf "$checkpoint")
    else
        say "No real model can be had. Running a small GENERATED one, which only recites a sentence."
        python3 "$root/tools/reciting_model.py" "$generated"
        model=(-m "$generated")
        experts=48
    fi
}

install_build_tools
build "$folder" -DDS4P_TESTS=OFF -DDS4P_WERROR=OFF
advise_on_cards "$folder"
if [[ $* == --build-only ]]; then
    say "Built $program"
    exit
fi

defaults=()
if ! was_given -m --model -hf --hf-repo -h --help; then
    choose_model
    defaults+=("${model[@]}")
    was_given --vram --vram-slots || defaults+=(--vram-slots $((experts / 3)))
    was_given --ram --ram-slots || defaults+=(--ram-slots $((experts / 3)))
fi
was_given -p --prompt -f --file --tokens || defaults+=(-p "Why is the sky blue? Answer briefly.")

say "$(printf '%q ' "$program" run "${defaults[@]}" "$@")"
exec "$program" run "${defaults[@]}" "$@"
