"""From a ModelSpec to a Tokenizer and a Backend, for weight files and for servers."""
