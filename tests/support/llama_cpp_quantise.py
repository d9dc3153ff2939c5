"""Quantises with llama-cpp-python's library.

python -I llama_cpp_quantise.py MODEL OUTPUT MIX
"""

import os
import sys

import llama_cpp as llama

path, output, mix = sys.argv[1:]
settings = llama.llama_model_quantize_default_params()
settings.ftype = getattr(llama, f"LLAMA_FTYPE_{'ALL' if mix == 'F32' else 'MOSTLY'}_{mix}")
settings.nthread = 1
settings.allow_requantize = True
assert llama.llama_model_quantize(os.fsencode(path), os.fsencode(output), settings) == 0
