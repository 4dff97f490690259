"""Our own decoder, which runs an `Architecture`."""
