"""A trained model: its parts, its file format, and the shipped weights."""
