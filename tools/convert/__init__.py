"""The parts of convert_checkpoint.py."""


class ConversionError(Exception):
    """Says what is wrong with the checkpoint, for the user to read."""
