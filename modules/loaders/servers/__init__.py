"""Models that another program runs: llama.cpp, ours or remote, and vLLM."""
