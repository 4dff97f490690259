"""Runs the worker process and turns its tokens into text."""
