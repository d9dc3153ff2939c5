"""Each family's tensors and metadata. Dimensions are in GGUF's order: the row first."""
