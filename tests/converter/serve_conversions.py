"""Runs llama.cpp's converter once for each line of input, a JSON list of its arguments.

    python serve_conversions.py LLAMA_CPP_SOURCE

Its imports take longer than converting a tiny model, so they are done once. It answers each line
with the exit status.
"""

import json
import os
import sys

source = sys.argv[1]
sys.path[:0] = [source, f"{source}/gguf-py"]

import convert_hf_to_gguf  # noqa: E402
from conversion.base import TextModel  # noqa: E402
from transformers import AutoTokenizer  # noqa: E402, F401

published_name = TextModel.get_vocab_base_pre


def tokenizer_name(model, tokenizer):
    """It knows only published tokenizers, by a hash, and the tiny models have one of their own."""
    return "qwen2" if len(tokenizer) < 1000 else published_name(model, tokenizer)


TextModel.get_vocab_base_pre = tokenizer_name
TextModel._set_vocab_glm = TextModel._set_vocab_gpt2  # which asks for no token by name
for line in sys.stdin:
    if os.fork() == 0:  # its settings stay in its classes
        os.dup2(2, 1)
        sys.argv[1:] = json.loads(line)
        convert_hf_to_gguf.main()
        os._exit(0)
    print(os.wait()[1], flush=True)
