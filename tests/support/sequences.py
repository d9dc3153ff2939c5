"""Scripts for tests/runtime/programs/sequence_driver.c."""

import json
import subprocess
from dataclasses import dataclass

from support import program as runner

ON, OFF = 1, 2


@dataclass
class Driven:
    lines: list
    report: dict
    warnings: list

    def state(self, step, sequence=0):
        """The position, and the hash of the logits."""
        return tuple(self.lines[step]["sequences"][sequence])


def drive(program, model, steps, drafter=None, device=None, status=0, **options):
    """`status` is that of the last step. All the others must work."""
    command = [runner.BUILD / "sequence_driver", model, device or runner.DEVICE]
    done = subprocess.run(
        command + ([drafter] if drafter else []),
        input=json.dumps({"context": 2048, "draft": OFF, **options, "steps": steps}, default=str),
        env=program.environment,
        capture_output=True,
        text=True,
        timeout=runner.HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    *lines, report = map(json.loads, done.stdout.splitlines())
    assert [line["status"] for line in lines] == [0] * (len(steps) - 1) + [status]
    return Driven(lines, report, done.stderr.splitlines())


def read(tokens, on=0, **options):
    return {"do": "read", "on": [on], "tokens": tokens, **options}


def decode(tokens):
    """From a token for each of some sequences."""
    return {"do": "decode", "on": list(tokens), "tokens": list(tokens.values())}


def do(verb, on=0, **options):
    return {"do": verb, "on": [on], **options}


def text_of(rng, length):
    return [rng.randrange(200) for _ in range(length)]
