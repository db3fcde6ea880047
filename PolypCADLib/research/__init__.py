"""Cohorts, batch runs, training and evaluation."""
