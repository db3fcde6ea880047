"""A CT with its geometry; readers and input checks."""
