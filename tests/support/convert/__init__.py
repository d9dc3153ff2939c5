"""A converter of checkpoints to GGUF, independent of the product's reader of both."""

from typing import Any

Config = dict[str, Any]  # config.json


class ConversionError(Exception):
    """Says what is wrong with the checkpoint, for the user to read."""
