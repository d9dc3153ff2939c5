"""Writes DSpark's drafts, from llama-cpp-python's library: for each row, its logits and then its
confidence, as floats.

    python -I llama_cpp_dspark.py MODEL HEAD OUTPUT SCRIPT

The script is JSON: {"tokens", "prompt", "window"}. A block is drafted from each of tokens[prompt:],
and is given the model's states at the `window` positions before it.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

import llama_cpp as llama


def open_context(path: str, target: int | None = None) -> tuple[int, int]:
    model = llama.llama_model_load_from_file(os.fsencode(path), llama.llama_model_default_params())
    assert model, f"llama.cpp cannot load {path}"
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = 512
    settings.n_threads = settings.n_threads_batch = 1
    settings.type_k = settings.type_v = llama.GGML_TYPE_F32
    settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    settings.ctx_other = target
    context = llama.llama_init_from_model(model, settings)
    assert context, "llama.cpp cannot make a context"
    return model, context


def decode(context: int, position: int, rows: list) -> None:
    """Each row is a token, or an array of states."""
    batch = llama.llama_batch_ext_init(context)
    for i, row in enumerate(rows):
        if isinstance(row, int):
            assert llama.llama_batch_ext_add_token(batch, 0, row) == i
            assert llama.llama_batch_ext_set_output_logits(batch, i, True)
        else:
            assert llama.llama_batch_ext_add_embd(batch, 0, llama.llama_embd(row, 1, len(row))) == i
        assert llama.llama_batch_ext_set_pos(batch, i, (ctypes.c_int32 * 4)(*[position + i] * 4))
    assert llama.llama_process(context, llama.LLAMA_PROCESS_TYPE_DECODE, batch) == 0
    llama.llama_batch_ext_free(batch)


model_path, head_path, output, script = sys.argv[1:]
text, prompt, window = map(json.loads(script).get, ("tokens", "prompt", "window"))
llama.llama_backend_init()
target_model, target = open_context(model_path)
head_model, head = open_context(head_path, target)
width = llama.llama_model_n_embd(target_model)
vocabulary = llama.llama_model_get_vocab(head_model)
size = ctypes.create_string_buffer(16)
llama.llama_model_meta_val_str(head_model, b"dflash.block_size", size, len(size))
noise = [llama.llama_vocab_mask(vocabulary)] * (int(size.value) - 1)
layers = llama.llama_model_target_layer_ids(head_model)
layers = layers[: llama.llama_model_target_layer_ids_n(head_model)]

for layer in layers:
    llama.llama_set_embeddings_layer_inp(target, layer, True)
decode(target, 0, text)
inputs = [llama.llama_get_embeddings_layer_inp(target, layer) for layer in layers]
State = ctypes.c_float * (len(layers) * width)
states = [
    State(*(value for rows in inputs for value in rows[at * width : (at + 1) * width]))
    for at in range(len(text))
]

llama.llama_set_embeddings_nextn(head, True, True)
llama.llama_set_causal_attn(head, False)
with Path(output).open("wb") as file:
    for at in range(prompt, len(text)):
        first = max(at - window, 0)
        llama.llama_memory_clear(llama.llama_get_memory(head), True)
        decode(head, first, states[first:at])
        decode(head, at, [text[at], *noise])
        for row in range(1 + len(noise)):
            logits = llama.llama_get_logits_ith(head, row)
            file.write(ctypes.string_at(logits, 4 * llama.llama_vocab_n_tokens(vocabulary)))
            file.write(ctypes.string_at(llama.llama_get_embeddings_nextn_ith(head, row), 4))
