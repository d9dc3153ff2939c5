"""A DeepSeek V4 or a Qwen3.6 whose weights hold a script, with a real vocabulary.

Each reply has a cue, which is a rare word. One head of attention finds the highest cue anywhere in
the context, and that chooses the reply's first piece. The pieces are tokens added to the
vocabulary, and each leads to the next. So a conversation moves on by mentioning the next cue, in a
message or in a reply, whatever else a client adds. If the prompt opens a thought, it thinks first.

Both have DeepSeek's vocabulary, since the tests cannot get Qwen's.
"""

import functools
import itertools
import json
import re
from dataclasses import dataclass

import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import TokenType
from support.deepseek4_model import Shape, Types, v4_metadata, v4_tensors
from support.gguf_files import Tensor, write_gguf
from support.text_models import DEEPSEEK, byte_level_keys, published_template
from support.vocabulary import byte_alphabet
from tokenizers import Tokenizer

FORMATS = ["deepseek4", "qwen3.6"]
THOUGHT = "I will take this one step at a time, and look at each result before I go on."
TITLE = "A scripted session"  # its second choice, for when a schema forbids the reply
PIECE_LENGTH = 64  # characters; each token costs a pass over the whole vocabulary
EXPERTS = 8  # every token takes them all

# The residual stream: a constant, the token's own cue, its state, and the cue that attention found.
# Each number is in binary, with -1 for 0.
CUE_BITS, STATE_BITS, WIDTH = 7, 12, 32
ONE, CUE, STATE, FOUND = 0, slice(1, 8), slice(8, 20), slice(20, 27)
EMBEDDING_RMS = (FOUND.start / WIDTH) ** 0.5
PLACE_VALUES = 2.0 ** np.arange(CUE_BITS)
MARGIN = 32  # in logits and scores, by which the right choice wins
ANSWERING, THINKING, ENDING = range(3)  # an ordinary token's state is the first


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[Call, ...] = ()


@functools.cache
def deepseek_keys():
    return byte_level_keys(Tokenizer.from_file(str(DEEPSEEK)), "joyai-llm")


@functools.cache
def cue_tokens():
    """Chinese words, which no client's prompt has. Cue 0 is the absence of any."""
    tokenizer, found = Tokenizer.from_file(str(DEEPSEEK)), {"": None}
    for token in range(50_000, tokenizer.get_vocab_size()):
        word = tokenizer.decode([token])
        if re.fullmatch("[一-龥]{2}", word) and tokenizer.encode(word).ids == [token]:
            found[word] = token
        if len(found) == 2**CUE_BITS:
            return found


def cue(number):
    return f"[{list(cue_tokens())[number]}]"


def first_cue(text):
    found = re.search("|".join(filter(None, cue_tokens())), text)
    return found and list(cue_tokens()).index(found[0])


# ---- Replies, as each model writes them ----


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def v4_calls(calls):
    lines = ["<｜DSML｜tool_calls>"]
    for call in calls:
        lines.append(f'<｜DSML｜invoke name="{call.name}">')
        for name, value in call.arguments.items():
            tag = f'<｜DSML｜parameter name="{name}" string="{as_text(isinstance(value, str))}">'
            lines.append(f"{tag}{as_text(value)}</｜DSML｜parameter>")
        lines.append("</｜DSML｜invoke>")
    return "\n".join([*lines, "</｜DSML｜tool_calls>"])


def qwen_calls(calls):
    lines = []
    for call in calls:
        lines += ["<tool_call>", f"<function={call.name}>"]
        for name, value in call.arguments.items():
            lines += [f"<parameter={name}>", as_text(value), "</" + "parameter>"]
        lines += ["</function>", "</tool_call>"]
    return "\n".join(lines)


# ---- The vocabulary, and which token follows which ----


def binary(numbers, bits):
    return (np.asarray(numbers)[..., None] >> np.arange(bits) & 1) * 2.0 - 1


def spelled(text):
    alphabet = byte_alphabet()
    return "".join(alphabet[byte] for byte in text.encode())


class Chain:
    def __init__(self):
        real = deepseek_keys()
        self.keys = real | {"tokens": [*real["tokens"]], "token_type": [*real["token_type"]]}
        self.ids = {token: i for i, token in enumerate(real["tokens"])}
        self.state_after = {}
        self.wanted_in = {}  # a token's state, and its cue or None
        self.states = iter(range(ENDING + 1, 2**STATE_BITS))

    def add(self, spelling, kind=TokenType.NORMAL):
        self.keys["tokens"].append(spelling)
        self.keys["token_type"].append(int(kind))
        return len(self.keys["tokens"]) - 1

    def pieces(self, text):
        cuts = [*range(0, max(len(text) - PIECE_LENGTH, 0) + 1, PIECE_LENGTH), None]
        pieces = [spelled(text[start:end]) for start, end in itertools.pairwise(cuts)]
        assert self.ids.keys().isdisjoint(pieces), "prompts would be tokenized with such a piece"
        return list(map(self.add, pieces))

    def link(self, tokens, start, end, cue=None):
        for token in tokens:
            self.wanted_in[token] = start, cue
            start, cue = next(self.states), None
            self.state_after[token] = start
        self.state_after[tokens[-1]] = end

    def tensors(self, second_choice):
        count = len(self.keys["tokens"])
        cues, states = np.zeros((2, count), int)
        cues[list(cue_tokens().values())[1:]] = range(1, 2**CUE_BITS)
        states[list(self.state_after)] = list(self.state_after.values())
        embedding, output = np.zeros((2, count, WIDTH), np.float32)
        embedding[:, ONE] = 1
        embedding[:, CUE], embedding[:, STATE] = binary(cues, CUE_BITS), binary(states, STATE_BITS)
        for token, (state, number) in self.wanted_in.items():
            output[token, STATE] = binary(state, STATE_BITS)
            if number is not None:
                output[token, FOUND], output[token, ONE] = binary(number, CUE_BITS), -CUE_BITS
        output[second_choice, ONE] = -1  # one wrong bit costs 2
        return {
            "token_embd.weight": Tensor.of(embedding, Type.F16),
            "output.weight": Tensor.of(output * MARGIN, Type.Q8_0),
            "output_norm.weight": Tensor.of(np.ones(WIDTH)),
        }


# ---- The layers, which are zero but for one head of attention ----


def matrix(rows, cols, row_at, col_at, values):
    weights = np.zeros((rows, cols))
    weights[row_at, col_at] = values
    return weights


def v4_layers():
    """The window reaches the latest tokens, and each compressed row has its block's highest cue."""
    head, small, key_size = 96, 8, 2048
    shape = Shape(
        ratios=(128,),
        hashed_layers=0,
        width=WIDTH,
        heads=1,
        head_size=head,
        rotary=32,
        latent=small,
        groups=1,
        group_size=small,
        experts=EXPERTS,
        top_k=EXPERTS,
        expert_width=32,
    )
    tensors = {k: np.zeros_like(t.values()) for k, t in v4_tensors(shape, Types()).items()}
    bits, same = slice(CUE_BITS), np.eye(CUE_BITS)
    keys = matrix(head, WIDTH, bits, CUE, same)
    key_norm = np.full(head, key_size * (CUE_BITS / head) ** 0.5)
    attention = {
        "norm": np.full(WIDTH, EMBEDDING_RMS),
        "q_a": matrix(small, WIDTH, 0, ONE, 1),
        "q_a_norm": np.ones(small),
        "q_b": matrix(head, small, bits, 0, PLACE_VALUES),
        "kv": keys,
        "kv_a_norm": key_norm,
        "compressor_kv": keys,
        "compressor_norm": key_norm,
        "compressor_gate": matrix(head, WIDTH, slice(None), CUE, PLACE_VALUES * MARGIN / 2),
        "sinks": np.full(1, -1e5),
        "output_a": matrix(small, head, bits, bits, same / key_size),
        "output_b": matrix(WIDTH, small, FOUND, bits, same),
    }
    metadata = {k: v for k, v in v4_metadata(shape).items() if not re.search("^token|vocab", k)}
    return metadata, tensors | {f"blk.0.attn_{k}.weight": v for k, v in attention.items()}


def qwen_layers():
    """A delta net comes first, so that the engine has state that it cannot rewind."""
    head, hidden = 16, 32
    settings = {
        "block_count": 2,
        "full_attention_interval": 2,
        "context_length": 262144,
        "embedding_length": WIDTH,
        "expert_count": EXPERTS,
        "expert_used_count": EXPERTS,
        "expert_feed_forward_length": hidden,
        "expert_shared_feed_forward_length": hidden,
        "attention.head_count": 1,
        "attention.key_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 8,
        "ssm.group_count": 1,
        "ssm.time_step_rank": 1,
        "ssm.conv_kernel": 4,
        "ssm.state_size": head,
        "ssm.inner_size": head,
    }
    each_layer = {
        "attn_norm": WIDTH,
        "post_attention_norm": WIDTH,
        "ffn_gate_inp": (EXPERTS, WIDTH),
        "ffn_gate_inp_shexp": WIDTH,
        **{f"ffn_{part}_exps": (EXPERTS, hidden, WIDTH) for part in ("gate", "up", "down")},
        **{f"ffn_{part}_shexp": (hidden, WIDTH) for part in ("gate", "up", "down")},
    }
    delta_net = {
        "attn_qkv": (3 * head, WIDTH),
        "attn_gate": (head, WIDTH),
        "ssm_alpha": (1, WIDTH),
        "ssm_beta": (1, WIDTH),
        "ssm_conv1d": (3 * head, 4),
        "ssm_norm": head,
        "ssm_out": (WIDTH, head),
    }
    bits, same = slice(head - CUE_BITS, head), np.eye(CUE_BITS)  # clear of the rotation
    keys = matrix(head, WIDTH, bits, CUE, same)
    attention = {
        "norm": np.full(WIDTH, EMBEDDING_RMS),
        "q": matrix(2 * head, WIDTH, bits, ONE, PLACE_VALUES),
        "q_norm": np.full(head, np.linalg.norm(PLACE_VALUES) * MARGIN / 2),
        "k": keys,
        "k_norm": np.full(head, (CUE_BITS / head) ** 0.5),
        "v": keys,
        "output": matrix(WIDTH, head, FOUND, bits, 2 * same),  # its gate is half open
    }
    tensors = {f"blk.{i}.{k}.weight": np.zeros(v) for i in (0, 1) for k, v in each_layer.items()}
    tensors |= {f"blk.0.{k}.weight": np.zeros(v) for k, v in delta_net.items()}
    tensors |= {"blk.0.ssm_a": np.zeros(1), "blk.0.ssm_dt.bias": np.zeros(1)}
    tensors |= {f"blk.1.attn_{k}.weight": v for k, v in attention.items()}
    metadata = {f"qwen35moe.{key}": value for key, value in settings.items()}
    metadata["general.architecture"] = "qwen35moe"
    metadata["tokenizer.chat_template"] = published_template("qwen3_6")
    return metadata, tensors


def think_as_v4(chain):
    ids = chain.ids
    chain.keys["bos_token_id"] = ids["<｜begin▁of▁sentence｜>"]
    chain.keys["eos_token_id"] = ids["<｜end▁of▁sentence｜>"]
    chain.state_after[ids["<think>"]] = THINKING
    chain.link([*chain.pieces(THOUGHT), ids["</think>"]], THINKING, ANSWERING)


def think_as_qwen(chain):
    chain.keys["pre"] = "qwen35"
    chain.add("<|im_start|>", TokenType.CONTROL)
    chain.keys["eos_token_id"] = chain.add("<|im_end|>", TokenType.CONTROL)
    for tag in ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"):
        chain.add(tag, TokenType.USER_DEFINED)
    chain.state_after[chain.ids[spelled("\n")]] = THINKING
    closing = [chain.ids["</think>"], chain.ids[spelled("\n\n")]]
    chain.link([*chain.pieces(THOUGHT + "\n"), *closing], THINKING, ANSWERING)


def write_scripted_model(path, form, replies):
    """Reply N answers cue N."""
    layers, think, write_calls = {
        "deepseek4": (v4_layers, think_as_v4, v4_calls),
        "qwen3.6": (qwen_layers, think_as_qwen, qwen_calls),
    }[form]
    chain = Chain()
    think(chain)
    for number, reply in enumerate(replies):
        text = f"{reply.text}\n\n{write_calls(reply.calls)}" if reply.calls else reply.text
        chain.link(chain.pieces(text), ANSWERING, ENDING, number)
    title = chain.add(spelled(json.dumps({"title": TITLE})))
    chain.link([title], ANSWERING, ENDING)
    chain.wanted_in[chain.keys["eos_token_id"]] = ENDING, None
    metadata, weights = layers()
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in chain.keys.items()}
    tensors = {name: Tensor.of(values) for name, values in weights.items()}
    return write_gguf(path, metadata, tensors | chain.tensors(title))
