#!/usr/bin/env python3
"""Write a tiny Mixture-of-Experts model that answers every prompt with the same sentence.

Needs only the standard library. The residual stream is a row of one-hot blocks. The embedding
marks a word in the first; each layer's router picks the two experts that can carry that mark to
the next block; the output turns the last block into the next word. So the sentence comes out
whole only if the right experts were paged in.
"""

import argparse
import math
import struct
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

SENTENCE = (
    "Hello! I am a generated model, and this is all that my experts can say. "
    "Each word was paged in from disk, RAM or VRAM."
)
LAYERS, EXPERTS, STATES, HEADS = 3, 16, 32, 2
WIDTH = (LAYERS + 1) * STATES
CONTROL = ["<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
END, FIRST_PIECE = 257, 259
ALIGNMENT = 32

Value = bool | int | float | str | list[str] | list[int]


class Tensor:
    """Float32, zero but for the entries given. The last dimension varies fastest."""

    def __init__(self, shape: Sequence[int], entries: Mapping[tuple[int, ...], float]) -> None:
        self.shape = shape
        self.values = array("f", [0]) * math.prod(shape)
        for index, value in entries.items():
            self.values[sum(i * math.prod(shape[n + 1 :]) for n, i in enumerate(index))] = value


def encode(value: Value) -> tuple[int, bytes]:
    """A value's GGUF type and its bytes."""
    if isinstance(value, bool):
        return 7, struct.pack("<?", value)
    if isinstance(value, int):
        return 4, struct.pack("<I", value)
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind = 8 if isinstance(value[0], str) else 5
    return 9, struct.pack("<IQ", kind, len(value)) + b"".join(encode(item)[1] for item in value)


def write_gguf(path: Path, metadata: Mapping[str, Value], tensors: Mapping[str, Tensor]) -> None:
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), bytearray()
    for key, value in metadata.items():
        kind, encoded = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + encoded
    for name, tensor in tensors.items():
        rank = len(tensor.shape)
        header += encode(f"{name}.weight")[1]
        header += struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), 0, len(data))
        data += tensor.values.tobytes()
    path.write_bytes(header + bytes(-len(header) % ALIGNMENT) + data)


def spell(piece: bytes) -> str:
    """As byte-level BPE does, with a printable character for each byte."""
    hidden = [*range(33), *range(127, 161), 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in piece)


def describe(pieces: Sequence[bytes]) -> dict[str, Value]:
    tokens = [spell(bytes([byte])) for byte in range(256)] + CONTROL
    tokens += map(spell, [b"  ", *pieces])
    return {
        "general.architecture": "llama",
        "general.name": "Generated reciting model",
        "llama.block_count": LAYERS,
        "llama.context_length": 32768,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": STATES,
        "llama.expert_count": EXPERTS,
        "llama.expert_used_count": 2,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-6,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in CONTROL else 1 for token in tokens],
        "tokenizer.ggml.merges": [f"{spell(b' ')} {spell(b' ')}"],
        "tokenizer.ggml.eos_token_id": END,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def unit_norm() -> Tensor:
    return Tensor([WIDTH], {(i,): 1 for i in range(WIDTH)})


def layer_tensors(layer: int) -> dict[str, Tensor]:
    here, ahead = layer * STATES, (layer + 1) * STATES
    routes = [((s * s + layer + 5 * k) % EXPERTS, s) for s in range(STATES) for k in range(2)]
    reader = Tensor([EXPERTS, STATES, WIDTH], {(e, s, here + s): 1 for e, s in routes})
    # After the norm, a mark is sqrt(WIDTH / (layer + 1)), and a gated unit squares it.
    gain = (layer + 1) / WIDTH
    return {
        "attn_norm": unit_norm(),
        **{f"attn_{part}": Tensor([WIDTH, WIDTH], {}) for part in ("q", "k", "v", "output")},
        "ffn_norm": unit_norm(),
        "ffn_gate_inp": Tensor([EXPERTS, WIDTH], {(e, here + s): 1 for e, s in routes}),
        "ffn_gate_exps": reader,
        "ffn_up_exps": reader,
        "ffn_down_exps": Tensor(
            [EXPERTS, WIDTH, STATES], {(e, ahead + s, s): gain for e, s in routes}
        ),
    }


def write_model(path: Path, pieces: Sequence[bytes]) -> Path:
    """The model says each piece as one token, in turn, and then ends its reply."""
    if len(pieces) >= STATES:
        raise ValueError(f"the model has room for {STATES - 1} pieces, not {len(pieces)}")
    vocabulary = FIRST_PIECE + len(pieces)
    script = [*range(FIRST_PIECE, vocabulary), END]
    tensors = {
        # State 0 follows any ordinary token, and state n follows the nth piece.
        "token_embd": Tensor(
            [vocabulary, WIDTH], {(t, max(t - FIRST_PIECE + 1, 0)): 1 for t in range(vocabulary)}
        ),
        "output_norm": unit_norm(),
        "output": Tensor(
            [vocabulary, WIDTH], {(t, LAYERS * STATES + s): 8 for s, t in enumerate(script)}
        ),
    }
    for layer in range(LAYERS):
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in layer_tensors(layer).items()}
    write_gguf(path, describe(pieces), tensors)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    first, *rest = SENTENCE.encode().split()
    write_model(parser.parse_args().output, [first, *(b" " + word for word in rest)])


if __name__ == "__main__":
    main()
