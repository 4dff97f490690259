"""From a chat and its character to a prompt that keeps within the limit."""
