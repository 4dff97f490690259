"""Character cards and lorebooks, as other programs write them."""
