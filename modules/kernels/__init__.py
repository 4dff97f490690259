"""Matmuls and attention on weights that stay small in memory."""
