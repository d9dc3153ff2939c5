"""Writes the logits of an MTP head's drafts, as floats, from llama-cpp-python's library.

    python -I llama_cpp_drafts.py MODEL HEAD OUTPUT SCRIPT

The script is JSON: {"tokens", "prompt", "drafts", "first"}. From the position "first" on, the head
is given a token and the model's state before it, which is zero at position 0. Each further row is
given a draft and the head's own state.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

import llama_cpp as llama

LIBRARY = ctypes.CDLL(llama.llama_cpp._lib._name)
LIBRARY.llama_get_embeddings_nextn_ith.restype = ctypes.POINTER(ctypes.c_float)


class Context:
    def __init__(self, path: str, is_head: bool) -> None:
        loading = llama.llama_model_default_params()
        loading.load_mtp = is_head
        model = llama.llama_model_load_from_file(os.fsencode(path), loading)
        assert model, f"llama.cpp cannot load {path}"
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = 512
        settings.n_threads = settings.n_threads_batch = 1
        settings.type_k = settings.type_v = llama.GGML_TYPE_F32
        settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        settings.ctx_type = llama.LLAMA_CONTEXT_TYPE_MTP if is_head else settings.ctx_type
        self.context = llama.llama_init_from_model(model, settings)
        assert self.context, "llama.cpp cannot make a context"
        LIBRARY.llama_set_embeddings_nextn(ctypes.c_void_p(self.context), True, is_head)
        self.State = ctypes.c_float * llama.llama_model_n_embd_out(model)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def decode(self, position: int, tokens: list[int], states: list) -> list:
        """Forgets what it had from `position` on. Returns the state after each token."""
        assert llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), 0, position, -1)
        batch = llama.llama_batch_ext_init(self.context)
        for i, token in enumerate(tokens):
            assert llama.llama_batch_ext_add_token(batch, 0, token) == i
            assert llama.llama_batch_ext_set_pos(
                batch, i, (ctypes.c_int32 * 4)(*[position + i] * 4)
            )
            assert llama.llama_batch_ext_set_output_logits(batch, i, True)
        for i, state in enumerate(states):
            assert llama.llama_batch_ext_set_embd_state(
                batch, i, llama.llama_embd(state, 1, len(state))
            )
        assert llama.llama_process(self.context, llama.LLAMA_PROCESS_TYPE_DECODE, batch) == 0
        llama.llama_batch_ext_free(batch)
        return [self.state(i) for i in range(len(tokens))]

    def state(self, row: int) -> ctypes.Array:
        floats = LIBRARY.llama_get_embeddings_nextn_ith(ctypes.c_void_p(self.context), row)
        return self.State(*floats[: self.State._length_])

    def logits(self) -> bytes:
        return ctypes.string_at(llama.llama_get_logits(self.context), 4 * self.vocabulary)


model_path, head_path, output, script = sys.argv[1:]
text, prompt, drafts, first = map(json.loads(script).get, ("tokens", "prompt", "drafts", "first"))
llama.llama_backend_init()
target, head = Context(model_path, is_head=False), Context(head_path, is_head=True)
before = [target.State(), *target.decode(0, text, [])]
if first < prompt:
    head.decode(first, text[first:prompt], before[first:prompt])
with Path(output).open("wb") as file:
    for at, drafted in enumerate(drafts, prompt):
        carried = [before[at]]
        for row, given in enumerate([text[at], *drafted[:-1]]):
            carried = head.decode(at + row, [given], carried)
            file.write(head.logits())
