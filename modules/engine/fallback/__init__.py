"""Models of other families run in transformers, with our linear layers and our cache."""
