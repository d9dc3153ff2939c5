"""Qwen3.5 and gpt-oss, whose steps overwrite state: a delta net's, and a window's ring of keys.

test_architectures.py has what they share with the other architectures.
"""

import json

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import TokenType
from safetensors.torch import save_file
from support import program as runner
from support.checkpoints import reference_logits, save_checkpoint
from support.convert.converter import convert
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.measure import assert_same_bits, relative_error, row_errors
from support.pairs import Pair, make_pair
from support.serving import serving
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TOLERANCE = 1e-4
QWEN, GPT_OSS = "qwen3_5_moe_text", "gpt_oss"
TOKENS = np.random.default_rng(3).integers(0, 256, 200).tolist()
SHIM = runner.BUILD / "tests" / "gpu_shim"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return {name: make_pair(tmp_path_factory.mktemp(name), name) for name in (QWEN, GPT_OSS)}


both = pytest.mark.parametrize("name", [QWEN, GPT_OSS])


@both
@pytest.mark.parametrize(("length", "batch"), [(63, 64), (64, 64), (65, 64), (131, 63), (131, 65)])
def test_chunk_boundaries(program, pairs, name, length, batch):
    pair = pairs[name]
    ours = program.evaluate(pair.path, TOKENS[:length], "--no-rounding", "-b", batch, generate=4)
    assert pair.error(ours) < TOLERANCE


@both
@pytest.mark.parametrize("source", ["model.gguf", "."], ids=["gguf", "safetensors"])
def test_rewinding_and_changing_conversations(pairs, name, source):
    first, other = TOKENS[:130], TOKENS[130:]
    steps = [  # a prompt, where its snapshot is taken, and how much of it is reused
        (first, 63, 0),
        (first[:63] + other, 65, 63),
        (first[:63] + other[:2] + first[:9], 0, 65),
        (first[:40] + other[:5], 0, 0),
        (other, 64, 0),
        (first[:63] + other[:2] + first[:9] + other[:3], 0, 74),
        (other[:64] + first, 0, 64),
    ]
    given = json.dumps([{"tokens": tokens, "settled": settled} for tokens, settled, _ in steps])
    model = pairs[name].path.parent / source
    output = runner.run_built("prompt_driver", model, runner.DEVICE, given=given)
    replies = json.loads(output)
    assert [reply["reused"] for reply in replies] == [reused for _, _, reused in steps]
    for (tokens, _, _), reply in zip(steps, replies, strict=True):
        expected = reference_logits(pairs[name].reference, tokens)[-1]
        assert relative_error(reply["logits"], expected) < TOLERANCE


HARMONY_TOKENS = ["start", "channel", "constrain", "message", "end", "call", "return"]


@pytest.mark.parametrize(
    ("name", "template", "markup"),
    [
        (QWEN, "<function=<think>", ["<think>", "</think>", "<tool_call>", "</tool_call>"]),
        (GPT_OSS, "<|start|><|channel|>", [f"<|{word}|>" for word in HARMONY_TOKENS]),
    ],
    ids=["qwen3.5", "harmony"],
)
def test_the_server_calls_tools_and_reuses_each_prompt(pairs, tmp_path, name, template, markup):
    metadata, tensors = read_gguf(pairs[name].path)
    metadata["tokenizer.ggml.tokens"][-len(markup) :] = markup
    metadata["tokenizer.ggml.token_type"][-len(markup) :] = [TokenType.USER_DEFINED.value] * len(
        markup
    )
    metadata |= {
        "tokenizer.chat_template": template,
        f"{metadata['general.architecture']}.context_length": 4096,
    }
    path = write_gguf(tmp_path / "chat.gguf", metadata, tensors)
    parameters = {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    messages, earlier = [{"role": "user", "content": "Go"}], 0
    request = {
        "messages": messages,
        "seed": 1,
        "thinking": {"type": "enabled", "budget_tokens": 5},
        "tools": [{"type": "function", "function": {"name": "lamp", "parameters": parameters}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    with serving(tmp_path, path, "-c", 4096) as server:
        for _ in range(3):
            answer = server.ask("/v1/chat/completions", request)
            reply, usage = answer["choices"][0]["message"], answer["usage"]
            (call,) = reply["tool_calls"]
            assert call["function"]["arguments"] in ('{"on": true}', '{"on": false}')
            assert usage["prompt_tokens_details"]["cached_tokens"] >= earlier - len(
                "assistant\n.\n"
            )
            earlier = usage["prompt_tokens"]
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "Done"}]


def rolled(values):
    return np.roll(values, 1, axis=-1)


@pytest.mark.parametrize(
    ("name", "target", "damage"),
    [
        (QWEN, "blk.2.ssm_a", lambda values: values * 1.05),
        (QWEN, "blk.2.ssm_conv1d.weight", rolled),
        (QWEN, "blk.2.ffn_gate_inp_shexp.weight", lambda values: values * 1.05),
        (GPT_OSS, "blk.2.attn_sinks.weight", rolled),
        (GPT_OSS, "blk.2.ffn_up_exps.bias", lambda values: values * 1.01),
        (GPT_OSS, "gpt-oss.attention.sliding_window", lambda size: size + 1),
    ],
)
def test_a_planted_error_fails_the_comparison(program, pairs, tmp_path, name, target, damage):
    metadata, tensors = read_gguf(pairs[name].path)
    if target in metadata:
        metadata[target] = damage(metadata[target])
    else:
        tensors[target] = Tensor.of(damage(tensors[target].values()))
    damaged = write_gguf(tmp_path / "damaged.gguf", metadata, tensors)
    assert (
        pairs[name].error(program.evaluate(damaged, TOKENS[:65], "--no-rounding")) > 10 * TOLERANCE
    )


def yarn(theta, factor, context, **more):
    rope = {"rope_type": "yarn", "rope_theta": theta, "factor": factor, **more}
    return {
        "rope_parameters": rope | {"original_max_position_embeddings": context},
        "max_position_embeddings": int(factor * context),
    }


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (GPT_OSS, yarn(150000.0, 32.0, 4096, truncate=False) | {"sliding_window": 128}),
        (QWEN, yarn(5000.0, 4.0, 128, partial_rotary_factor=0.4, mrope_section=[6, 5, 5])),
    ],
)
def test_published_rotary_settings(program, tmp_path, name, changes):
    variant = make_pair(tmp_path, name, **changes)
    ours = program.evaluate(variant.path, TOKENS, "--no-rounding", "-c", 300, generate=2)
    assert variant.error(ours) < TOLERANCE


def test_qwen_files_with_fused_experts_and_a_draft_layer(program, pairs, tmp_path):
    metadata, tensors = read_gguf(pairs[QWEN].path)
    for layer in range(3):
        parts = [tensors.pop(f"blk.{layer}.ffn_{part}_exps.weight") for part in ("gate", "up")]
        fused = np.concatenate([part.values() for part in parts], axis=1)
        tensors[f"blk.{layer}.ffn_gate_up_exps.weight"] = Tensor.of(fused)
    tensors["blk.3.nextn.eh_proj.weight"] = tensors["blk.3.attn_q.weight"] = Tensor.of(np.ones(8))
    del metadata["qwen35moe.full_attention_interval"]
    metadata |= {
        "qwen35moe.block_count": 4,
        "qwen35moe.nextn_predict_layers": 1,
        "qwen35moe.attention.recurrent_layers": [True, False, True, False],
    }
    path = write_gguf(tmp_path / "fused.gguf", metadata, tensors)
    ours = program.evaluate(path, TOKENS[:20], "--no-rounding", "--vram-slots", 4, generate=2)
    assert pairs[QWEN].error(ours) < TOLERANCE


@pytest.mark.parametrize(("key", "value"), [("conv_kernel", 3), ("state_size", 256)])
def test_another_shape_of_delta_net_is_refused(program, pairs, tmp_path, key, value):
    metadata, tensors = read_gguf(pairs[QWEN].path)
    path = write_gguf(tmp_path / "m.gguf", metadata | {f"qwen35moe.ssm.{key}": value}, tensors)
    assert "delta net (6 value heads" in program.run(path, "--tokens", 1, status=1).stderr


def convert_as_published(model, tensors, folder, kind):
    """Converts a checkpoint that has these tensors in place of those that transformers saves."""
    save_file({k: v.contiguous() for k, v in tensors.items()}, folder / "model.safetensors")
    convert(str(folder), folder / "model.gguf", kind)
    return Pair(model, folder / "model.gguf")


@pytest.fixture(scope="module")
def quantised(pairs, tmp_path_factory):
    """Qwen in Q8_0 from a checkpoint with a vision tower, and gpt-oss with its experts in MXFP4."""
    model = pairs[QWEN].reference
    folder = save_checkpoint(model, tmp_path_factory.mktemp("published"))
    config = {"model_type": "qwen3_5_moe", "text_config": model.config.to_dict()}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {
        k.replace("model.", "model.language_model."): v for k, v in model.state_dict().items()
    }
    tensors |= {"model.visual.pos_embed.weight": torch.ones(4), "mtp.fc.weight": torch.ones(4)}
    qwen = convert_as_published(model, tensors, folder, Type.Q8_0)

    model = make_pair(folder := tmp_path_factory.mktemp("published"), GPT_OSS).reference
    tensors, rng = dict(model.state_dict()), np.random.default_rng(4)
    for name in [name for name in tensors if name.endswith("_proj") and ".experts." in name]:
        experts, columns, rows = tensors[name].shape
        shape = (experts, rows, columns // 32)
        blocks = torch.from_numpy(rng.integers(0, 256, (*shape, 16), np.uint8))
        scales = torch.from_numpy(rng.integers(120, 123, shape, np.uint8))
        tensors.pop(name).copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return {QWEN: qwen, GPT_OSS: convert_as_published(model, tensors, folder, Type.F32)}


def test_a_checkpoint_with_a_vision_tower_converts_alike(pairs, quantised):
    plain, published = (read_gguf(each[QWEN].path)[1] for each in (pairs, quantised))
    assert plain.keys() == published.keys()
    for name, tensor in published.items():
        assert np.array_equal(tensor.data, Tensor.of(plain[name].values(), tensor.type).data)


def test_mxfp4_experts_keep_their_values(program, quantised):
    pair = quantised[GPT_OSS]
    assert read_gguf(pair.path)[1]["blk.0.ffn_up_exps.weight"].type == Type.MXFP4
    assert pair.error(program.evaluate(pair.path, TOKENS[:30], "--no-rounding")) < TOLERANCE


PAGED = ("--vram-slots", 4, "--ram-slots", 12)


@both
@pytest.mark.parametrize("length", [5, 65, 129], ids=["decode", "short", "matrix"])
def test_placement_changes_no_bit(program, quantised, name, length):
    def run(*options, env=None):
        return program.evaluate(
            quantised[name].path, TOKENS[:length], *options, generate=8, env=env
        )

    resident = run("--vram-slots", 30, "--wait-fill")
    for options, env in [
        ((*PAGED, "--cpu-experts", "on", "-b", 63), {"DS4P_CPU_ISA": "avx2"}),
        ((*PAGED, "--wait-fill"), {"DS4P_SPLIT_ROWS": "0.5"}),
        ((*PAGED, "--cpu-experts", "off", "-b", 3, "-t", 3), {"DS4P_JITTER": "1"}),
        (("--vram-slots", 3, "--ram-slots", 3, "-b", 64), {"DS4P_CPU_ISA": "scalar"}),
    ]:
        paged = run(*options, env=env)
        assert_same_bits(paged.logits, resident.logits)
        assert "on" not in options or paged.stats["decode"]["cpu_experts"] > 0


@both
@pytest.mark.skipif(not (SHIM / "libds4pager-hip.so").exists(), reason="this build has no shim")
def test_the_gpu_kernels_on_the_shim(program, quantised, monkeypatch, name):
    path, prompt = quantised[name].path, TOKENS[:10]

    def run(wave, *options):
        env = {"DS4P_MODULE_PATH": str(SHIM), "DS4P_SHIM_WAVE": wave, "DS4P_KERNEL_CHECK": "off"}
        with monkeypatch.context() as patch:
            patch.setattr(runner, "DEVICE", "hip:0")
            return program.evaluate(path, prompt, "-c", 64, *options, generate=5, env=env)

    def exact(evaluation):
        return program.evaluate(path, evaluation.tokens, "--no-rounding").logits

    unrounded, fast = run("32", "--no-rounding"), run("32", "--cpu-experts", "off")
    assert relative_error(unrounded.logits, exact(unrounded)) < TOLERANCE
    assert np.median(row_errors(fast.logits, exact(fast))) < 0.1
    paged = run("64", *PAGED, "--cpu-experts", "on", "-b", 7)
    assert_same_bits(paged.logits, fast.logits)
    assert paged.stats["decode"]["cpu_experts"] > 0
