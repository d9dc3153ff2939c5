"""Every text and JSON input is read the same, whichever byte-order mark it has."""

import json
import os
from subprocess import PIPE

import pytest
from draw_speed import read_points
from planted.routing import read_trace
from support.bare_checkpoint import tokenizer_files, write_bare_checkpoint
from support.mock_hub import REPOSITORY, MockHub
from support.processes import only_error, read_until, started, wait_until_asleep
from support.program import DEVICE, HANG_SECONDS
from support.serving import serving
from support.small_model import DEFAULT_SHAPE as SHAPE
from support.talking_models import write_qwen3

pytestmark = pytest.mark.sanitize

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
TEXT = "wörld 😀"
# Longer than a stream's buffer, so that characters straddle its end.
LONG_NAME = "a" + "😀" * 5000
TRACE = f"# moe-trace v1 model=m layers=1 experts=8 topk=2\r\n# {LONG_NAME}\r\n0 1\r\n2 1\r\n"


class Inputs:
    """Each `read_` method gives the program its input through `encode`, and checks the result."""

    def __init__(self, program, model, encode):
        self.program, self.model, self.encode = program, model, encode

    def save(self, text, name="input"):
        path = self.program.folder / name
        path.write_bytes(self.encode(text))
        return path

    def report(self, *options):
        stats = self.program.folder / "stats.json"
        done = self.program.run(self.model, "-t", 1, "--stats-json", stats, *options)
        assert "warning" not in done.stderr
        return json.loads(stats.read_text())

    def read_prompt(self):
        ids = self.program("tokenize", "-m", self.model, "-f", self.save(f"{TEXT}\r\n")).stdout
        assert bytes(map(int, ids.split())) == f"{TEXT}\n".encode()

    def read_ids(self):
        ids = self.program("tokenize", "-m", self.model, "-p", "hello", "--json").stdout
        assert self.report("--tokens", f"@{self.save(ids)}", "-n", 0)["prefill"]["tokens"] == 5

    def read_chat(self):
        """It answers each line as it comes, even if that is a byte at a time."""
        model = write_qwen3(self.program.folder / "chat.gguf", [b"Yes"])
        options = ("-m", model, "--device", DEVICE, "-t", 1, "-c", 64)
        with started(self.program, "chat", *options, stdin=PIPE) as process:
            for byte in self.encode(f"/help\r\n{TEXT}\r\n"):
                os.write(process.stdin.fileno(), bytes([byte]))
                wait_until_asleep(process)
            said = read_until(process.stderr.fileno(), b" reused").decode()
            assert process.communicate(timeout=HANG_SECONDS)[0] == b"Yes\n"
        turn = len("_user\n_\n_assistant\n") + len(TEXT.encode())
        assert "/undo" in said and f"[{turn} tokens read" in said

    def read_request(self):
        body = json.dumps({"prompt": TEXT, "max_tokens": 1}, ensure_ascii=False)
        with serving(self.program.folder, self.model, "-c", 64) as server:
            answer = server.ask("/v1/completions", self.encode(body))
        assert answer["usage"]["prompt_tokens"] == len(TEXT.encode())

    def read_report(self):
        report = self.report("--tokens", 1, "-n", 2, "--ignore-eos")
        report["model"]["name"] = LONG_NAME
        saved = self.save(json.dumps(report, ensure_ascii=False))
        shown = json.loads(self.program("stats", saved, "--json").stdout)
        assert shown["model"] == report["model"]
        assert [point.model for point in read_points(saved)] == [LONG_NAME]

    def read_hot_list(self):
        path = self.program.folder / "hot"
        options = ("--tokens", 1, "-n", 2, "--ignore-eos", "--hot-list", path)
        self.report(*options)
        self.save(path.read_text(), "hot")
        self.report(*options)
        assert json.loads(path.read_text())["tokens"] == pytest.approx(2, abs=0.01)

    def read_trace(self):
        saved = self.save(TRACE)
        replay = json.loads(self.program("simulate", saved, "--vram-slots", 4, "--json").stdout)
        assert (replay["decode"]["uses"], replay["decode"]["vram_hits"]) == (4, 1)
        assert read_trace(saved, SHAPE, 1).tolist() == [[[0, 1]], [[2, 1]]]

    def read_checkpoint(self):
        folder = write_bare_checkpoint(self.program.folder / "checkpoint", "")
        files = tokenizer_files() | {
            "config.json": (folder / "config.json").read_text(),
            "generation_config.json": "{}",
            "model.safetensors.index.json": '{"weight_map": {"model.norm.weight": "shard"}}',
            "chat_template.jinja": json.loads(tokenizer_files()["tokenizer_config.json"])[
                "chat_template"
            ],
        }
        (folder / "model.safetensors").rename(folder / "shard")
        for name, text in files.items():
            self.save(text, f"checkpoint/{name}")
        rendered = self.program("tokenize", "-m", folder, "--render", "-p", "hi").stdout
        assert rendered.startswith("<|im_start|>user\nhi")

    def read_hub(self):
        hub = MockHub()
        hub.files, hub.token, hub.encode = {"m.gguf": self.model.read_bytes()}, "hf_x", self.encode
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(self.program.folder), "no_proxy": "*"}
        env |= {"HF_TOKEN_PATH": str(self.save("hf_x\r\n")), "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}
        try:
            done = self.program("tokenize", "-hf", REPOSITORY, "-p", "hi", env=env)
        finally:
            hub.close()
        assert done.stdout == "104 105\n"


KINDS = [name.removeprefix("read_") for name in vars(Inputs) if name.startswith("read_")]
# The decoder is shared, so two kinds try every encoding: one read whole, and one as a stream.
CASES = [(k, e) for k in KINDS for e in ENCODINGS[: None if k in ("prompt", "trace") else 2]]


@pytest.mark.parametrize(("kind", "encoding"), CASES)
def test_an_input_may_have_a_byte_order_mark(program, small_model, kind, encoding):
    inputs = Inputs(program, small_model, lambda text: f"\ufeff{text}".encode(encoding))
    getattr(inputs, f"read_{kind}")()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("\ufeffhi 😀".encode("utf-16-le")[:-2], "not in the encoding"),
        ("\ufeff\udc00 hi\n".encode("utf-16-le", "surrogatepass"), "not in the encoding"),
        ("hi\n".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
    ],
)
def test_a_stream_that_is_not_text_is_refused(program, small_model, tmp_path, given, cause):
    (tmp_path / "input").write_bytes(given)
    assert cause in only_error(program("simulate", tmp_path / "input", status=1))
    options = ("-m", small_model, "--device", DEVICE, "-t", 1, "-c", 64)
    with started(program, "chat", *options, stdin=PIPE) as process:
        reply, said = process.communicate(given, HANG_SECONDS)
    assert (process.returncode, reply) == (1, b"") and cause in said.decode()


@pytest.mark.parametrize("ids", ["[1, 2", "1, 2]", "[[1], [2]]", "["])
def test_brackets_around_ids_must_be_one_pair(program, small_model, ids):
    assert "takes this model's ids" in only_error(
        program.run(small_model, "--tokens", ids, status=2)
    )
