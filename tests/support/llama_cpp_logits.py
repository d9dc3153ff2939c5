"""Writes the logits after each token, as floats, from llama-cpp-python's low-level interface.

    python -I llama_cpp_logits.py MODEL OUTPUT TOKEN...

It has a process of its own because llama.cpp aborts on what it does not like.
"""

import ctypes
import os
import sys
from pathlib import Path

import llama_cpp as llama

path, output, *tokens = sys.argv[1:]
llama.llama_backend_init()
model = llama.llama_model_load_from_file(os.fsencode(path), llama.llama_model_default_params())
assert model, "llama.cpp cannot load the model"

settings = llama.llama_context_default_params()
settings.n_ctx = settings.n_batch = max(len(tokens), 512)
settings.n_threads = settings.n_threads_batch = 1
settings.type_k = settings.type_v = llama.GGML_TYPE_F32
settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
context = llama.llama_init_from_model(model, settings)
assert context, "llama.cpp cannot make a context"

batch = llama.llama_batch_init(len(tokens), 0, 1)
batch.n_tokens = len(tokens)
for i, token in enumerate(tokens):
    batch.token[i], batch.pos[i], batch.logits[i] = int(token), i, True
    batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
assert llama.llama_decode(context, batch) == 0

floats = len(tokens) * llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
Path(output).write_bytes(ctypes.string_at(llama.llama_get_logits(context), 4 * floats))
