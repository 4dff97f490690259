"""The Extensions tab, and the extensions' own controls."""
