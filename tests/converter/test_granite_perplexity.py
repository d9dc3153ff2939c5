"""Real weights, converted and quantised by llama.cpp, predict a text as well here as there."""

import re
from pydoc_data.topics import topics

import pytest
from support.granite import cached_granite, granite_checkpoint
from support.llama_cpp import llama, llama_perplexity
from support.program import DEVICE

CHUNKS = ("-c", 512, "--chunks", 4)

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("mix", ["Q4_K_M", "IQ4_XS"])
def test_perplexity_is_at_most_a_hundredth_above_llama_cpps(program, convert, tmp_path, mix):
    def write(path):
        halves = convert(granite_checkpoint(), tmp_path / "f16.gguf", "--outtype", "f16")
        llama("quantize", halves, path, mix)
        halves.unlink()

    model, text = cached_granite(f"llama-{mix.lower()}", write), tmp_path / "manual.txt"
    text.write_text("\n".join(topics.values())[:30000])  # Python's manual
    output = program("perplexity", "-m", model, "-f", text, "--device", DEVICE, *CHUNKS).stdout
    ours, theirs = (
        float(re.search(r"Final estimate: PPL = (\S+)", said)[1])
        for said in (output, llama_perplexity(model, text, *CHUNKS))
    )
    print(f"{mix}: {ours} here, and {theirs} in llama.cpp")
    assert 0.9 * theirs < ours <= 1.01 * theirs
