"""Keeps a model's experts in VRAM, in pinned RAM and on disk, and lends them out as rows of banks.

A binding of ds4pager/pager.h. See docs/embedding.md.
"""

from ._native import Error, Status, library_version
from ._pager import Bank, Expert, FallbackWarning, Pager, Range
from ._safetensors import StoredTensor, read_safetensors

__all__ = [
    "Bank",
    "Error",
    "Expert",
    "FallbackWarning",
    "Pager",
    "Range",
    "Status",
    "StoredTensor",
    "library_version",
    "read_safetensors",
]
