"""The picture of speed against memory tells estimates from measurements."""

import subprocess
import sys
from xml.etree import ElementTree

from support.program import EXECUTABLE, ROOT


def test_measured_and_estimated_lines_are_told_apart(program, small_model, tmp_path):
    sweep = ("-p", 0, "-n", 2, "-r", 1, "--device", "cpu", "--vram-slots", "6,12", "--json")
    (tmp_path / "sweep").write_text(program("bench", "-m", small_model, *sweep).stdout)
    picture = tmp_path / "speed.svg"
    command = [ROOT / "bench/draw_speed.py", tmp_path / "sweep", "-o", picture]
    command += ["--program", EXECUTABLE, "--vram", "1G,2G", "--ram", "1M,1G", "--"]
    command += ["-m", small_model, "--gpu-memory", "24G", "--system-memory", "64G"]
    subprocess.run([sys.executable, *command], check=True)

    root = ElementTree.parse(picture).getroot()
    words = list(root.itertext())
    assert {"All in RAM, measured", "All in RAM, estimated"} <= set(words)
    assert any(line.startswith("Estimated, not measured, for VRAM 800") for line in words)
    dashed = ["stroke-dasharray" in line.attrib for line in root.findall("{*}polyline")]
    assert dashed == [False] * 2 + [True] * 4  # each line, and its key
