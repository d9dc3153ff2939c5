# shellcheck shell=bash

_ds4_pager() {
    local words=("${COMP_WORDS[@]:1:COMP_CWORD}")
    # Bash splits --io=threads into three words.
    if [[ ${words[-1]} == = ]]; then
        words[-1]=
    elif ((COMP_CWORD > 2)) && [[ ${words[-2]} == = ]]; then
        unset 'words[-2]'
    fi
    mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" --complete "${words[@]}" 2>/dev/null)
}

complete -o default -F _ds4_pager ds4-pager
