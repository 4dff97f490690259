"""Flags, settings and the places where the user's files live."""
