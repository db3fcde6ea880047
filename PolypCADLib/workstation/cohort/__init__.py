"""Batches, evaluation, training and the worklist, in the panel."""
