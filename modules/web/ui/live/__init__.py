"""What every tab is built on: a screen that the server draws, and fields that save themselves."""
