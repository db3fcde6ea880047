"""PolypCAD finds, outlines and measures colon polyps in CT colonography."""

__version__ = "0.5.0"
