"""The parts of convert_checkpoint.py."""

from typing import Any

Config = dict[str, Any]  # config.json


class ConversionError(Exception):
    """Says what is wrong with the checkpoint, for the user to read."""
