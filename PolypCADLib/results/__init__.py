"""Findings, lesions, the reader's review, C-RADS and the result folder."""
