"""The error that users see."""


class Refusal(Exception):
    """PolypCAD will not go on. The message names the cause and the remedy, and is shown with no traceback."""
