"""What inspect_kernels.py reads from the AMD module, and what it holds that to."""
