"""The decode loop that every torch loader runs on."""
