"""Finds, describes and downloads models without loading them."""
