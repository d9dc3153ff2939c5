"""The published models' shapes, and the tensors and metadata of a file in one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from planted.families.deepseek import (
    ROW_MAKERS,
    deepseek4_ends,
    deepseek4_keys,
    deepseek4_layer,
    deepseek41_ends,
    deepseek41_keys,
    deepseek41_layer,
)
from planted.families.glm import glm5_keys, glm5_layer
from planted.families.gpt_oss import gpt_oss_keys, gpt_oss_layer
from planted.families.qwen import (
    CHATML,
    qwen3_keys,
    qwen3_layer,
    qwen4_ends,
    qwen4_keys,
    qwen4_layer,
    qwen35_keys,
    qwen35_layer,
    qwen38_expert_types,
)
from planted.shape import Keys, Rows, Shape, Tensor, plain_ends
from planted.tables import TABLE_LAYER
from planted.tensor_types import (
    BF16,
    F32,
    IQ2_XXS,
    MXFP4,
    Q2_K,
    Q8_0,
)

FIRST_TOKEN = 1000  # token FIRST_TOKEN + i reads " ti"


@dataclass(frozen=True)
class Architecture:
    """What differs between architectures; `tensors` and `metadata` add what they share."""

    ends: Callable[[Shape], Rows]
    layer: Callable[[Shape, int], Rows]
    keys: Callable[[Shape], Keys]
    tokenizer: Keys
    layer_norms: tuple[str, ...] = ("attn_norm", "ffn_norm")
    final_norms: tuple[str, ...] = ("output_norm",)


ARCHITECTURES = {
    "deepseek4": Architecture(
        deepseek4_ends, deepseek4_layer, deepseek4_keys, {"ggml.pre": "joyai-llm"}
    ),
    "deepseek41": Architecture(
        deepseek41_ends, deepseek41_layer, deepseek41_keys, {"ggml.pre": "joyai-llm"}
    ),
    "glm5-next": Architecture(plain_ends, glm5_layer, glm5_keys, {"ggml.pre": "glm4"}),
    "qwen3moe": Architecture(
        plain_ends, qwen3_layer, qwen3_keys, {"ggml.pre": "qwen2", "chat_template": CHATML}
    ),
    "qwen35moe": Architecture(
        plain_ends,
        qwen35_layer,
        qwen35_keys,
        {"ggml.pre": "qwen35", "chat_template": CHATML},
        ("attn_norm", "post_attention_norm"),
    ),
    "qwen4exp": Architecture(
        qwen4_ends,
        qwen4_layer,
        qwen4_keys,
        {"ggml.pre": "qwen35", "chat_template": CHATML},
        layer_norms=(),
        final_norms=(),
    ),
    "gpt-oss": Architecture(
        plain_ends,
        gpt_oss_layer,
        gpt_oss_keys,
        {"ggml.pre": "gpt-4o"},
        ("attn_norm", "post_attention_norm"),
    ),
}

DEEPSEEK4 = Shape(
    title="DeepSeek V4 Flash shape",
    architecture="deepseek4",
    layers=43,
    hash_layers=3,
    width=4096,
    heads=64,
    experts=256,
    top_k=6,
    expert_width=2048,
    expert_types=((IQ2_XXS, Q2_K),),
    vocabulary=129280,
    control_tokens={
        0: "<｜begin▁of▁sentence｜>",
        1: "<｜end▁of▁sentence｜>",
        2: "<｜▁pad▁｜>",
        128803: "<｜User｜>",
        128804: "<｜Assistant｜>",
        128821: "<think>",
        128822: "</think>",
        128825: "｜DSML｜",
    },
    tokens=1025,
    routing_noise=1.0,
)
DEEPSEEK41 = replace(
    DEEPSEEK4,
    title="DeepSeek V4.1 Flash shape",
    architecture="deepseek41",
    layers=40,
    hash_layers=0,
    width=5120,
    experts=384,
    expert_width=2304,
    control_tokens=DEEPSEEK4.control_tokens | {128799: "<｜System｜>"},
    routing_noise=1.1,
    table_head_rows=16_000_000,
)
GLM53 = Shape(
    title="GLM-5.3-Flash shape",
    architecture="glm5-next",
    layers=45,
    hash_layers=0,
    width=4096,
    heads=64,
    experts=288,
    top_k=8,
    expert_width=2048,
    expert_types=((IQ2_XXS, Q2_K),),
    vocabulary=154880,
    control_tokens={
        154822: "[gMASK]",
        154820: "<|endoftext|>",
        154824: "<sop>",
        154826: "<|system|>",
        154827: "<|user|>",
        154828: "<|assistant|>",
        154829: "<|observation|>",
    },
    tokens=1025,
    routing_noise=1.0,
    dense_layers=3,
)
QWEN3 = Shape(
    title="Qwen3-30B-A3B shape",
    architecture="qwen3moe",
    layers=48,
    hash_layers=0,
    width=2048,
    heads=32,
    experts=128,
    top_k=8,
    expert_width=768,
    expert_types=((Q8_0, Q8_0),),
    vocabulary=151936,
    control_tokens={151643: "<|endoftext|>", 151645: "<|im_end|>", 151644: "<|im_start|>"},
    tokens=1025,
    routing_noise=0.75,
)
QWEN36 = Shape(
    title="Qwen3.6-35B-A3B shape",
    architecture="qwen35moe",
    layers=40,
    hash_layers=0,
    width=2048,
    heads=16,
    experts=256,
    top_k=8,
    expert_width=512,
    expert_types=((BF16, BF16),),
    vocabulary=248320,
    control_tokens={248044: "<|endoftext|>", 248046: "<|im_end|>", 248045: "<|im_start|>"},
    tokens=1025,
    routing_noise=1.0,
    dense_type=BF16,
)
QWEN38 = Shape(
    title="Qwen3.8-Flash-Next shape",
    architecture="qwen4exp",
    layers=48,
    hash_layers=0,
    width=2560,
    heads=24,
    experts=512,
    top_k=10,
    expert_width=640,
    expert_types=tuple(map(qwen38_expert_types, range(48))),
    vocabulary=248320,
    control_tokens=QWEN36.control_tokens,
    tokens=1025,
    routing_noise=1.0,
    value_heads_per_key=3,
    table_head_rows=20_000_000,
)
GPT_OSS = Shape(
    title="gpt-oss-120b shape",
    architecture="gpt-oss",
    layers=36,
    hash_layers=0,
    width=2880,
    heads=64,
    experts=128,
    top_k=4,
    expert_width=2880,
    expert_types=((MXFP4, MXFP4),),
    vocabulary=201088,
    control_tokens={
        199998: "<|startoftext|>",
        200002: "<|return|>",
        200005: "<|channel|>",
        200006: "<|start|>",
        200007: "<|end|>",
        200008: "<|message|>",
        200012: "<|call|>",
    },
    tokens=1025,
    routing_noise=0.9,
)
TINY = replace(
    QWEN3,
    title="Tiny model",
    layers=4,
    width=512,
    heads=4,
    experts=64,
    top_k=4,
    expert_width=256,
    vocabulary=2048,
    control_tokens=dict(enumerate(QWEN3.control_tokens.values())),
    tokens=256,
)
TINY_DEEPSEEK4 = replace(
    TINY,
    title="Tiny model of DeepSeek V4's kind",
    architecture="deepseek4",
    layers=5,
    hash_layers=1,
    heads=8,
    expert_types=DEEPSEEK4.expert_types,
    control_tokens={i: DEEPSEEK4.control_tokens[i] for i in range(3)},
)
SHAPES = {
    "deepseek4": DEEPSEEK4,
    "v4.1": DEEPSEEK41,
    "glm5.3": GLM53,
    "qwen3": QWEN3,
    "qwen3.6": QWEN36,
    "qwen3.8": QWEN38,
    "gpt-oss": GPT_OSS,
    "tiny": TINY,
    "tiny-deepseek4": TINY_DEEPSEEK4,
}


def layer_rows(shape: Shape, layer: int) -> Rows:
    architecture = ARCHITECTURES[shape.architecture]
    width, inner = shape.width, shape.expert_width
    up, down = shape.expert_types[layer % len(shape.expert_types)]
    experts: Rows = [
        ("ffn_gate_exps", [width, inner, shape.experts], up),
        ("ffn_up_exps", [width, inner, shape.experts], up),
        ("ffn_down_exps", [inner, width, shape.experts], down),
    ]
    return [
        *architecture.layer(shape, layer),
        *((norm, [width], F32) for norm in architecture.layer_norms),
        *(experts if layer >= shape.dense_layers else []),
    ]


def fewest_layers(shape: Shape) -> int:
    """That a file may be cut to."""
    if shape.architecture == "deepseek41":
        return 1 + ROW_MAKERS[0]
    return 1 + (TABLE_LAYER if shape.table_head_rows else shape.hash_layers + shape.dense_layers)


def tensors_of(rows: Rows) -> list[Tensor]:
    return [
        Tensor(n if n.endswith((".bias", ".ssm_a")) else f"{n}.weight", d, t) for n, d, t in rows
    ]


def tensors(shape: Shape) -> list[Tensor]:
    architecture = ARCHITECTURES[shape.architecture]
    rows = architecture.ends(shape)
    rows += [(norm, [shape.width], F32) for norm in architecture.final_norms]
    rows += [("output", [shape.width, shape.vocabulary], shape.dense_type)]
    for layer in range(shape.layers):
        rows += [(f"blk.{layer}.{n}", sizes, kind) for n, sizes, kind in layer_rows(shape, layer)]
    return tensors_of(rows)


def vocabulary(shape: Shape) -> list[str]:
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*map(chr, shown), *(chr(256 + i) for i in range(256 - len(shown)))]
    words = [f"Ġu{i}" for i in range(FIRST_TOKEN)]
    words += [f"Ġt{i}" for i in range(shape.vocabulary - FIRST_TOKEN)]
    words[3:260] = [*alphabet, "ĠĠ"]
    return [shape.control_tokens.get(i, word) for i, word in enumerate(words)]


def metadata(shape: Shape, routing: str) -> Keys:
    architecture = ARCHITECTURES[shape.architecture]
    model = {
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "attention.head_count": shape.heads,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "expert_feed_forward_length": shape.expert_width,
        **architecture.keys(shape),
    }
    begin, end, *_ = shape.control_tokens
    tokenizer = {
        "ggml.model": "gpt2",
        "ggml.tokens": vocabulary(shape),
        "ggml.merges": ["Ġ Ġ"],
        "ggml.token_type": [3 if i in shape.control_tokens else 1 for i in range(shape.vocabulary)],
        "ggml.bos_token_id": begin,
        "ggml.eos_token_id": end,
        "ggml.add_bos_token": False,
        "ggml.add_eos_token": False,
        **architecture.tokenizer,
    }
    return {
        "general.architecture": shape.architecture,
        "general.name": f"{shape.title}, random weights, {routing}",
        **{f"{shape.architecture}.{key}": value for key, value in model.items()},
        **{f"tokenizer.{key}": value for key, value in tokenizer.items()},
    }
