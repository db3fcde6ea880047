"""Polyp candidates by curvature flow and a Bayesian voxel model (Ye and Slabaugh)."""
