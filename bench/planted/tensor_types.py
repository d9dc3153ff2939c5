"""The types of tensor that the models have."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Type:
    id: int
    block_values: int
    block_bytes: int
    # For random blocks: where the scale lies, the RMS when it is 1, and the ratio of minimum to
    # scale that centres the values, in types that have a minimum.
    scale_at: int = 0
    code_rms: float = 1
    mean_code: float = 0

    def size(self, values: int) -> int:
        return values // self.block_values * self.block_bytes


F32, F16, I32, BF16 = Type(0, 1, 4), Type(1, 1, 2), Type(26, 1, 4), Type(30, 1, 2)
Q8_0 = Type(8, 32, 34, code_rms=74)
Q2_K = Type(10, 256, 84, scale_at=80, code_rms=17, mean_code=1.5)
Q4_K = Type(12, 256, 144, code_rms=258, mean_code=7.5)
IQ2_XXS = Type(16, 256, 66, code_rms=46)
IQ3_XXS = Type(18, 256, 98, code_rms=142)
IQ4_NL = Type(20, 32, 18, code_rms=67)
IQ3_S = Type(21, 256, 110, code_rms=140)
IQ2_S = Type(22, 256, 82, code_rms=56)
IQ4_XS = Type(23, 256, 136, code_rms=1245)
MXFP4 = Type(39, 32, 17, code_rms=2.93)
Q2_0 = Type(42, 64, 18, code_rms=1.22)
