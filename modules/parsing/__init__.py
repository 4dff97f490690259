"""Turns the tokens of a reply into its parts: reasoning, text and tool calls. Standard library only."""
