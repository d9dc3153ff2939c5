"""What the Python tests share. Only `checkpoints` imports torch."""
