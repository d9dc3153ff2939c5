import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model as v4
from support.architectures import AFTER_V4, write_after_v4
from support.pairs import make_pair
from support.small_model import Shape, write_small_model

# Between them: growing rows, a ring, a delta net, compressors' pools, and an n-gram table.
KINDS = ["qwen3moe", "gpt_oss", "qwen3_5_moe_text", "deepseek4", "qwen4_exp_text", *AFTER_V4]


@pytest.fixture(scope="session", params=KINDS)
def stateful_model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    if request.param == "deepseek4":
        shape = v4.Shape(window=8, index_top_k=3)
        return v4.write_v4_model(folder / "v4.gguf", shape, v4.TWO_BIT)
    if request.param in AFTER_V4:
        return write_after_v4(folder, request.param)
    if request.param == "qwen3moe":
        return write_small_model(folder / "small.gguf", Shape(experts=16))
    return make_pair(folder, request.param, Type.Q8_0).path
