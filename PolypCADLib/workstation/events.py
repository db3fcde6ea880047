"""Signals in plain Python, since PythonQt cannot declare them."""

from collections.abc import Callable
from typing import Any


class Event:
    """Call it to call every listener, in the order that they connected."""

    def __init__(self) -> None:
        self._listeners: list[Callable[..., Any]] = []

    def connect(self, listener: Callable[..., Any]) -> None:
        self._listeners.append(listener)

    def __call__(self, *arguments: Any) -> None:
        for listener in list(self._listeners):
            listener(*arguments)


class Observers:
    """VTK observers that are removed together."""

    def __init__(self) -> None:
        self._tags: list[tuple[Any, int]] = []

    def add(self, subject: Any, event: int | str, listener: Callable[[], Any], priority: float = 0.0) -> None:
        self._tags.append((subject, subject.AddObserver(event, lambda *_: listener(), priority)))

    def clear(self) -> None:
        while self._tags:
            subject, tag = self._tags.pop()
            subject.RemoveObserver(tag)
