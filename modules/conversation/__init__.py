"""Chats: their storage, and the prompts that are built from them."""
