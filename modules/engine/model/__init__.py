"""What the engine changes in a transformers model: its layers, attention, LoRAs and devices."""
