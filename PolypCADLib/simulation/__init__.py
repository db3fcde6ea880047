"""Simulated patients, and polyps inserted into real scans."""
