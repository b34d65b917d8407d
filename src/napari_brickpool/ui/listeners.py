"""Callbacks that end with the widgets that they update."""

from collections.abc import Callable
from typing import Generic, ParamSpec

from qtpy.QtCore import QObject

Arguments = ParamSpec("Arguments")


class Listeners(Generic[Arguments]):
    def __init__(self) -> None:
        self._callbacks: list[Callable[Arguments, object]] = []

    def add(self, owner: QObject, callback: Callable[Arguments, object]) -> None:
        self._callbacks.append(callback)
        owner.destroyed.connect(lambda: self._callbacks.remove(callback))

    def __call__(self, *arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        for callback in list(self._callbacks):
            callback(*arguments, **options)
