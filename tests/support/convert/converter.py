"""Convert a Hugging Face checkpoint to GGUF, in llama.cpp's layout.

Takes Qwen3-MoE, Qwen3.5 and 3.6 with experts, gpt-oss, OLMoE, Granite MoE and Mixtral.
Needs numpy and gguf; huggingface_hub to download; sentencepiece for a tokenizer.model.
"""

import argparse
import math
import os
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from support.convert import ConversionError
from support.convert.architectures import add_model_keys, identify
from support.convert.checkpoint import Tensor, Tensors, index_tensors, locate, read_json
from support.convert.tensors import gguf_tensors
from support.convert.vocabulary import add_vocabulary

FILE_TYPES = {
    Type.F32: gguf.LlamaFileType.ALL_F32,
    Type.F16: gguf.LlamaFileType.MOSTLY_F16,
    Type.BF16: gguf.LlamaFileType.MOSTLY_BF16,
    Type.Q8_0: gguf.LlamaFileType.MOSTLY_Q8_0,
}


def stored_type(name: str, tensor: Tensor, wanted: Type) -> Type:
    if tensor.packed_as:
        return tensor.packed_as
    if len(tensor.shape) == 1 or any(part in name for part in ("gate_inp", "conv1d", ".bias")):
        return Type.F32
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        raise ConversionError(
            f"{name} has rows of {tensor.shape[-1]}, which are not whole {wanted.name} "
            "blocks. Use --type f16."
        )
    return wanted


def write_tensors(writer: gguf.GGUFWriter, plan: Tensors, wanted: Type) -> None:
    """Writes the header, then one tensor at a time, so that the model need not fit in memory."""
    kinds = [stored_type(name, tensor, wanted) for name, tensor in plan.items()]
    for (name, tensor), kind in zip(plan.items(), kinds, strict=True):
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for done, (tensor, kind) in enumerate(zip(plan.values(), kinds, strict=True), start=1):
        data = np.ascontiguousarray(tensor.load())
        writer.write_tensor_data(data if tensor.packed_as else gguf.quantize(data, kind))
        if sys.stderr.isatty():
            end = "\n" if done == len(plan) else ""
            print(f"\rconverting: {done}/{len(plan)} tensors", end=end, file=sys.stderr, flush=True)


def convert(source: str, output: Path, wanted: Type) -> None:
    """`output` appears whole or not at all."""
    folder = locate(source)
    config = read_json(folder / "config.json")
    config = config.get("text_config", config)  # of a model that also takes images
    partial = output.with_name(f"{output.name}.{os.getpid()}.partial")
    architecture = identify(config)
    writer = gguf.GGUFWriter(partial, architecture.name)
    try:
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_name(Path(source).resolve().name)
        writer.add_file_type(FILE_TYPES[wanted])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_model_keys(writer, architecture, config)
        add_vocabulary(writer, architecture, folder, config["vocab_size"])
        plan = dict(gguf_tensors(architecture, config, index_tensors(folder)))
        write_tensors(writer, plan, wanted)
        writer.close()
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(output)
    except KeyError as error:
        raise ConversionError(f"{folder} lacks {error}") from error
    finally:
        partial.unlink(missing_ok=True)
        writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a checkpoint folder, or a Hugging Face OWNER/NAME")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument(
        "--type",
        type=str.lower,
        choices=[kind.name.lower() for kind in FILE_TYPES],
        default="q8_0",
        help="of the matrices; norms, biases and routers stay F32, and MXFP4 stays MXFP4 "
        "(default: %(default)s)",
    )
    args = parser.parse_args()
    try:
        convert(args.source, args.output, Type[args.type.upper()])
    except (ConversionError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
