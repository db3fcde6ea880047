"""The child process that does Slicer's heavy work.

A job named "detection.detect" is the function `detect(progress, **arguments)` in this package's `detection` module.
Its arguments and its result travel as JSON, one message to a line.
"""
