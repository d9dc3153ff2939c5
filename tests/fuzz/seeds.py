"""Writes valid inputs for a fuzz target to start from: seeds.py TARGET FOLDER."""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import gguf
from planted import shapes, writer
from support import deepseek4_model, small_model
from support.gguf_files import write_gguf
from support.program import Program
from support.vocabulary import byte_vocabulary

TEXT = "It's 12345 o'clock,  日本語 é 🙂\r\n<|im_start|>".encode()


def gguf_seeds(scratch):
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "<0x0A>", "[INST]", "[/INST]"]
    sentencepiece = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": pieces,
        "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 6, 3, 3],
        "tokenizer.ggml.scores": [-float(i) for i in range(len(pieces))],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.chat_template": "[INST]",
    }
    schemes = ["qwen2", "deepseek-v3", "llama-bpe", "starcoder", "qwen35", "gpt-4o"]
    byte_level = [byte_vocabulary(260) | {"tokenizer.ggml.pre": pre} for pre in schemes]
    tensors = {"norm": small_model.small_tensors()["blk.0.attn_q_norm.weight"]}
    for keys in [sentencepiece, *byte_level]:
        path = write_gguf(scratch / "seed", {"general.architecture": "llama", **keys}, tensors)
        yield path.read_bytes() + TEXT


def checkpoint_seeds(scratch):
    from support import checkpoints, published  # they import torch, which takes seconds

    sizes = {"num_hidden_layers": 1, "layer_types": None, "num_experts_per_tok": 2}
    for layout in published.LAYOUTS.values():
        model = checkpoints.random_model(layout.model_type, num_experts=2, **sizes)
        published.publish(model, layout, scratch)
        header = {}
        for path in scratch.glob("*.safetensors"):
            data = path.read_bytes()
            header |= json.loads(data[8:][: int.from_bytes(data[:8], "little")])
        names = ("config", "tokenizer", "tokenizer_config")
        files = [(scratch / f"{name}.json").read_text() for name in names]
        yield "\0".join([*files, '{"eos_token_id": [1, 2]}', json.dumps(header)]).encode()


def model_seeds(scratch):
    """Without a vocabulary, so that mutations fall on the shapes."""
    q8 = gguf.GGMLQuantizationType.Q8_0
    sizes = {"width": 64, "expert_width": 32, "experts": 4, "top_k": 2, "heads": 2}
    small = small_model.Shape(layers=1, head_width=32, expert_types=((q8, q8),), **sizes)
    v4 = deepseek4_model.Shape(ratios=(0, 4), hashed_layers=1, index_heads=2, window=8, **sizes)
    for metadata, tensors in [
        (small_model.small_metadata(small), small_model.small_tensors(small)),
        (deepseek4_model.v4_metadata(v4), deepseek4_model.v4_tensors(v4, deepseek4_model.Types())),
    ]:
        keys = {key: value for key, value in metadata.items() if not key.startswith("tokenizer")}
        path = write_gguf(scratch / "seed", keys, tensors)
        yield path.read_bytes()[: gguf.GGUFReader(path).data_offset]
    for published, heads in [(shapes.QWEN36, 2), (shapes.GPT_OSS, 8)]:
        shape = replace(published, layers=4, vocabulary=64, **sizes | {"heads": heads})
        keys = {
            k: v for k, v in shapes.metadata(shape, "").items() if not k.startswith("tokenizer")
        }
        table = shapes.tensors(shape)
        yield writer.header(keys, table, writer.lay_out(table, 1)[0])


def text_file_seeds(_):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-32"]:
        yield TEXT.decode().encode(encoding)


def hub_listing_seeds(_):
    paths = ["a-Q4_K_M.gguf", "Q8_0/a-00001-of-00002.gguf", "Q8_0/a-00002-of-00002.gguf", "x.md"]
    files = [{"type": "file", "path": p, "size": 9, "lfs": {"oid": "a" * 64}} for p in paths]
    for quant in ["", "q8_0", paths[1]]:
        yield f"{json.dumps(files)}\0{quant}".encode()
    paths = ["config.json", "model.safetensors.index.json", "a.safetensors", "mtp-a-F16.gguf"]
    files = [{"type": "file", "path": p, "size": 9, "oid": "a" * 40} for p in paths]
    index = {"weight_map": {"x": "a.safetensors", "mtp.x": "b.safetensors"}}
    yield f"{json.dumps(files)}\0\0{json.dumps(index)}".encode()


def trace_seeds(_):
    header = "# moe-trace v1 model=m layers=2 experts=8 topk=2\n"
    yield f"{header}# prefill\n0 1 2 3\n# decode\n7 6 5 4\n\n1 2 1 2\n".encode()
    yield f"{header}0\t1 2 3 \r\n".encode("utf-8-sig")


def reply_seeds(_):
    properties = {
        "a": {"type": "string", "minLength": 1, "maxLength": 9},
        "b": {"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": 3},
        "c": {"anyOf": [{"enum": [1, "x", None]}, {"const": True}, {"$ref": "#"}]},
    }
    schema = {"type": "object", "properties": properties, "required": ["a"]}
    schema |= {"additionalProperties": False, "$defs": {"n": {"type": ["integer", "number"]}}}
    call = '{"name": "f", "arguments": {"a": "é\\n", "b": [1, -2.5e3]}}'
    dsml = '<|tool_calls>\n<|invoke name="f">\n<|parameter name="a" string="true">x</|parameter>'
    dsml += "\n</|invoke>\n</|tool_calls>"
    tags = "<function=f>\n<parameter=b>\n[1]\n</parameter>\n</function>"
    for family, template, reply in [
        (0, "<|im_start|>enable_thinking", f"<think>a</think>b<tool_call>\n{call}\n</tool_call>"),
        (0, "<|im_start|><function=", f"<tool_call>\n{tags}\n</tool_call>"),
        (0, "<|start_of_role|>Knowledge Cutoff Date", f"<|tool_call|>[{call}]"),
        (0, "<|im_start|>", '{"a": "x", "c": {"a": "'),
        (0, "<|start|><|channel|>", f"<|channel|>commentary to=functions.f<|message|>{call}"),
        (16, "", "a</think>\n\n" + dsml.replace("|", "｜DSML｜")),
    ]:
        for settings in [0, 3, 4, 32, 96]:
            yield f"{chr(family | settings)}{template}\0{json.dumps(schema)}\0{reply}".encode()


def hot_list_seeds(_):
    model = {"name": "m", "architecture": "a", "layers": 2, "experts": 3}
    counts = {"tokens": 9.5, "uses": [[1, 0, 8.5], [2e0, 3, 4]]}
    yield json.dumps(
        {"format": "ds4-pager hot list", "version": 1, "model": model} | counts
    ).encode()


def stats_seeds(scratch):
    """The report comes from the ordinary build's program."""
    model = small_model.write_small_model(scratch / "m.gguf", small_model.Shape(layers=2))
    run = Program(scratch).evaluate(model, [1, 2], "--vram-slots", 6, "--ram-slots", 6, generate=99)
    yield json.dumps(run.stats, separators=(",", ":")).encode()
    yield b"ds4pliv1\1"


def request_seeds(_):
    small_model.write_small_model(Path(os.environ["DS4P_FUZZ_MODEL"]))
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    function = {"name": "f", "description": "d", "parameters": schema, "strict": True}
    call = {"name": "f", "arguments": '{"a": "x"}'}
    user = {"role": "user", "content": [{"type": "text", "text": "é"}]}
    common = {"model": "m", "stream": True, "temperature": 0.5, "top_p": 0.9}
    chat = {
        "messages": [
            user,
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "r"},
        ],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required",
        "logit_bias": {"5": -1},
    }
    completion = {"prompt": [1, 2], "stop": ["a"], "max_tokens": 3, "seed": 1}
    response = {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "function_call", "call_id": "1", **call},
            {"type": "function_call_output", "call_id": "1", "output": "r"},
        ],
        "tools": [{"type": "function", **function}],
        "text": {"format": {"type": "json_schema", "name": "s", "schema": schema}},
    }
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "r"}
    turns = [user, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [{"name": "f", "input_schema": schema}]
    message = {"system": "s", "messages": turns, "tools": tools, "max_tokens": 3}
    for protocol, body in enumerate([chat, completion, response, message]):
        yield f"{protocol}{json.dumps(common | body)}".encode()


def main(target, folder):
    with tempfile.TemporaryDirectory() as scratch:
        for index, seed in enumerate(globals()[f"{target}_seeds"](Path(scratch))):
            (Path(folder) / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
