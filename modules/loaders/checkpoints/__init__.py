"""Weight files that our own engine runs: Hugging Face, bitsandbytes, GPTQ, AWQ, compressed-tensors and GGUF."""
