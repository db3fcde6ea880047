"""Probabilistic segmentation of a candidate, and its features (Lu and others)."""
