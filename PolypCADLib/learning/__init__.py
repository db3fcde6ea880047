"""Multiple-instance classifiers and regression, and the export of fitted estimators as arrays."""
