"""The paged KV cache: who holds each page, and what is kept for later prompts."""
