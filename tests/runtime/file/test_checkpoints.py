"""Safetensors checkpoints as they are published. test_architectures.py has those in F32."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from support import program as runner
from support.checkpoints import SETTINGS, random_model, reference_logits
from support.measure import assert_same_bits, relative_error, row_errors
from support.published import LAYOUTS, publish

TOLERANCE = 1e-4
TOKENS = np.random.default_rng(3).integers(0, 256, 200).tolist()
PAGED = ("--vram-slots", 6, "--ram-slots", 9)
SHARD = "model-00001-of-00002.safetensors"
SHIM = runner.BUILD / "tests" / "gpu_shim"


@cache
def two_layers(model_type):
    kinds = SETTINGS[model_type].get("layer_types")
    changes = {"layer_types": kinds[:2]} if kinds else {}
    return random_model(model_type, num_hidden_layers=2, **changes)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    @cache
    def make(name):
        layout = LAYOUTS[name]
        return publish(two_layers(layout.model_type), layout, tmp_path_factory.mktemp(name))

    return make


@pytest.mark.parametrize("name", LAYOUTS)
def test_matches_transformers_at_1_8_and_200_rows(program, published, name):
    pair = published(name)
    expected = reference_logits(pair.reference, TOKENS)
    for rows in (1, 8, 200):
        ours = program.evaluate(pair.path, TOKENS[:rows], "--no-rounding", *PAGED)
        assert relative_error(ours.logits, expected[:rows]) < TOLERANCE
    fast = program.evaluate(pair.path, TOKENS[:40], *PAGED)
    assert np.median(row_errors(fast.logits, expected[:40])) < 1e-2


@pytest.mark.parametrize("name", ["fp8-blocks", "mxfp4", "nvfp4"])
def test_placement_and_instruction_set_change_no_bit(program, published, name):
    path = published(name).path
    roomy = program.evaluate(path, TOKENS[:4], generate=3)
    options = (*PAGED, "--cpu-experts", "on")
    tight = program.evaluate(path, TOKENS[:4], *options, generate=3, env={"DS4P_CPU_ISA": "scalar"})
    assert_same_bits(tight.logits, roomy.logits)
    options, env = (*PAGED, "--wait-fill"), {"DS4P_SPLIT_ROWS": "0.5"}
    split = program.evaluate(path, TOKENS[:4], *options, generate=3, env=env)
    assert_same_bits(split.logits, roomy.logits)
    assert split.stats["decode"]["split_experts"] > 0


@pytest.mark.skipif(not (SHIM / "libds4pager-hip.so").exists(), reason="this build has no shim")
@pytest.mark.parametrize("name", ["fp8-blocks", "mxfp4"])
def test_the_gpu_source_agrees_with_the_cpu(program, published, monkeypatch, name):
    pair = published(name)
    monkeypatch.setattr(runner, "DEVICE", "hip:0")
    env = {"DS4P_MODULE_PATH": str(SHIM), "DS4P_KERNEL_CHECK": "off"}
    on_device, shared = (
        program.evaluate(pair.path, TOKENS[:2], "-c", 64, *PAGED, "--cpu-experts", mode, env=env)
        for mode in ("off", "on")
    )
    assert shared.stats["prefill"]["cpu_experts"] > on_device.stats["prefill"]["cpu_experts"] == 0
    assert_same_bits(shared.logits, on_device.logits)
    prompt = program.evaluate(pair.path, TOKENS[:9], "-c", 64, env=env)
    expected = reference_logits(pair.reference, TOKENS[:9])
    assert np.median(row_errors(prompt.logits, expected)) < 1e-2
    assert np.median(row_errors(shared.logits, expected[:2])) < 1e-2


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published("nvfp4").path, tmp_path / "checkpoint")


def test_the_generation_config_gives_stop_tokens(program, folder):
    options = ("--tokens", "1,2,3", "-n", 4, "--temp", 0)
    first = program.evaluate(folder, [1, 2, 3]).logits[-1].argmax()
    assert program.run(folder, *options).stdout.strip()
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, int(first)]}))
    assert not program.run(folder, *options).stdout.strip()


def test_a_template_file_overrides_the_tokenizers(program, folder):
    render = ("tokenize", "-m", folder, "--chat", "--render", "-p", "Hi")
    assert "<|im_start|>user\nHi" in program(*render).stdout
    (folder / "chat_template.jinja").write_text("{{ unknown }}")
    assert "--raw" in program(*render, status=1).stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "deepseek_v3"}, ('"deepseek_v3"', "qwen3_moe", "gpt_oss")),
        ({"quantization_config": {"quant_method": "awq"}}, ('"awq"', "NVFP4")),
        ({"norm_topk_prob": False}, ("norm_topk_prob to false",)),
        ({"num_hidden_layers": 1e18}, ("num_hidden_layers",)),
    ],
)
def test_the_config_alone_names_what_is_unsupported(program, folder, change, words):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (folder / SHARD).unlink()
    message = program.run(folder, "--tokens", 1, status=1).stderr
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: b"\xff" * 8 + data[8:], "does not start with a safetensors header"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data.replace(b'"U8"', b'"I8"', 1), 'the type "I8"'),
        (lambda data: data.replace(b'"shape":[1', b'"shape":[9', 1), "do not fit"),
        (lambda data: data.replace(b"layernorm", b"\\u001b[2J", 1), "_?[2J"),
    ],
)
def test_a_damaged_shard_is_refused(program, folder, damage, cause):
    (folder / SHARD).write_bytes(damage((folder / SHARD).read_bytes()))
    assert cause in program.run(folder, "--tokens", 1, status=1).stderr


def test_an_index_cannot_lead_out_of_the_folder(program, folder):
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(SHARD, f"../checkpoint/{SHARD}"))
    assert "cannot be a shard" in program.run(folder, "--tokens", 1, status=1).stderr


@pytest.mark.parametrize("name", [SHARD, "config.json"])
def test_an_output_cannot_replace_a_file_of_the_model(program, folder, name):
    before = (folder / name).read_bytes()
    program.run(folder, "--tokens", 1, "--stats-json", folder / name, status=2)
    assert (folder / name).read_bytes() == before
