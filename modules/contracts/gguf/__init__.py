"""What a GGUF file says of its model, as plain data: the server chooses an engine by it, and the worker loads by it."""
