"""The Characters tab."""
