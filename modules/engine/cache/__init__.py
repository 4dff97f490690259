"""The KV cache, and the prefix cache for recent chats within it."""
