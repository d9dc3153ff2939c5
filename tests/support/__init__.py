"""What the Python tests share. Only `checkpoints` and `deepseek4_reference` import torch."""
