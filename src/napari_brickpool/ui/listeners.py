"""Callbacks that end with the widgets that they update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, ParamSpec

from qtpy.QtCore import QObject

Arguments = ParamSpec("Arguments")


@dataclass(eq=False)
class _Listener(Generic[Arguments]):
    callback: Callable[Arguments, object]
    siblings: list["_Listener[Arguments]"]

    def leave(self) -> None:
        self.siblings.remove(self)


class Listeners(Generic[Arguments]):
    def __init__(self) -> None:
        self._listeners: list[_Listener[Arguments]] = []

    def add(self, owner: QObject, callback: Callable[Arguments, object]) -> None:
        self._listeners.append(listener := _Listener(callback, self._listeners))
        owner.destroyed.connect(listener.leave)  # no lambda: see `Worker`

    def __call__(self, *arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        for listener in list(self._listeners):
            listener.callback(*arguments, **options)
