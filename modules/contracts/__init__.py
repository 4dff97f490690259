"""The types that the server and the worker share. Standard library only."""
