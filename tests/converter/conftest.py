import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.llama_cpp import llama_source


@pytest.fixture(scope="session")
def convert(tmp_path_factory):
    """convert(folder, output, *options) runs llama.cpp's own converter."""
    log = tmp_path_factory.mktemp("converter") / "log"
    command = [sys.executable, Path(__file__).with_name("serve_conversions.py"), llama_source()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **pipes) as server:

        def run(folder, output, *options):
            arguments = [*map(str, (folder, "--outfile", output, *options))]
            print(json.dumps(arguments), file=server.stdin, flush=True)
            assert server.stdout.readline() == "0\n", log.read_text()[-3000:]
            return output

        yield run
