# shellcheck shell=bash
# Named jobs in the background, for tests/run.sh. A job's output is kept until it is awaited. It has
# no terminal, so whatever may ask for a password, such as install_missing, belongs in the foreground.

declare -A job_ids # of those that have not been awaited
last_queued=
failed_attempts=()
job_logs=$(mktemp -d)

end_jobs() {
    local id
    for id in $(jobs -pr); do kill -- "-$id" 2>/dev/null || true; done
    wait
    rm -rf "$job_logs"
}
trap end_jobs EXIT

# A long run uses process ids again, so only this file tells that a job has ended, and how.
run_and_record() {
    status_file=$job_logs/$1.status
    trap 'echo $? >"$status_file"' EXIT
    trap 'exit 1' HUP INT TERM # or the status would be that of the last command
    "${@:2}"
}

# start NAME COMMAND...: in a process group of its own, so that it can be ended with its children.
start() {
    : >"$job_logs/$1"
    set -m
    (run_and_record "$@") </dev/null &>"$job_logs/$1" &
    job_ids[$1]=$!
    set +m
}

# follow NAME FILE: prints the file as it grows, until that job has ended.
follow() {
    if [[ $1 && -v job_ids[$1] && ! -s $job_logs/$1.status ]]; then
        tail -n +1 -f -s 0.2 "--pid=${job_ids[$1]}" "$2"
    else
        cat "$2"
    fi
}

run_after() {
    follow "$1" /dev/null
    "${@:2}"
}

# start_after EARLIER_NAME NAME COMMAND...
start_after() {
    start "$2" run_after "$1" "${@:3}"
}

run_nicely() {
    renice -n 10 -p $BASHPID >/dev/null
    with_huge_pages "$@"
}

# queue NAME COMMAND...: once for each name. Queued jobs run in turn, and give way to the foreground.
queue() {
    [[ -v job_ids[$1] ]] && return
    start_after "$last_queued" "$1" run_nicely "${@:2}"
    last_queued=$1
}

# await NAME...: shows each job's output, and ends the script if it failed. Passes over other names.
await() {
    local name
    for name; do
        [[ -v job_ids[$name] ]] || continue
        follow "$name" "$job_logs/$name"
        : >"$job_logs/$name" # a later subshell may await it again
        grep -sqx 0 "$job_logs/$name.status" || die "$name failed."
        unset "job_ids[$name]"
    done
}

# attempt NAME COMMAND...: in the foreground. A failure ends only the command, and adds the name to
# failed_attempts. With `||`, bash would go on past a failed step.
attempt() {
    trap 'exit 130' INT # pytest takes Ctrl-C for a failure of its own
    set +e
    (
        set -e
        "${@:2}"
    )
    local status=$?
    set -e
    ((status == 0)) || failed_attempts+=("$1")
}
