"""Longtalk: chat for hours with language models on your own computer."""
