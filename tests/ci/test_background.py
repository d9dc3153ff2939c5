"""The background jobs of tests/run.sh: their order, their failures, and their end."""

import subprocess

from support.processes import has_ended
from support.program import HANG_SECONDS, ROOT
from support.serving import wait_for


def run(folder, script):
    sources = (ROOT / "tools/setup.sh", ROOT / "tests/support/background.sh")
    return subprocess.run(
        ["bash", "-euc", f'source "$1"; source "$2"; {script}', "run.sh", *sources],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )


def test_queued_jobs_run_once_and_in_turn_and_speak_when_awaited(tmp_path):
    script = """
        queue first sh -c 'until test -e go; do sleep 0.05; done; sleep 0.3; echo one | tee note'
        queue second cat note
        queue second echo again
        echo foreground
        touch go
        await second unknown first second
    """
    done = run(tmp_path, script)
    assert (done.returncode, done.stdout) == (0, "foreground\none\none\n"), done.stderr


def test_a_failed_step_fails_the_run_and_ends_the_other_jobs(tmp_path):
    script = """
        steps() { until test -s pid; do sleep 0.05; done; echo why >&2; false; echo went on; }
        start other sh -c 'sleep 3600 & echo $! >pid; wait'
        queue broken steps
        await broken
        echo went on
    """
    done = run(tmp_path, script)
    assert (done.returncode, done.stdout) == (1, "why\n")
    assert "broken failed" in done.stderr
    wait_for(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_an_attempt_stops_at_its_first_failure_and_the_next_still_runs(tmp_path):
    script = """
        queue shared sh -c 'until test -e go; do sleep 0.05; done; echo built'
        steps() { touch go; await shared; "$1"; echo "past $1"; }
        attempt first steps false
        attempt second steps true
        attempt third die why
        echo "${failed_attempts[*]}"
    """
    done = run(tmp_path, script)
    assert (done.returncode, done.stdout) == (0, "built\npast true\nfirst third\n"), done.stderr
