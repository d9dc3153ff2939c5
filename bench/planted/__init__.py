"""The parts of make_model.py."""


class ModelError(Exception):
    """Says why the model cannot be made, for the user to read."""
