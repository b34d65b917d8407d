"""Hand numba's compilations of our kernels to the background, where a caller allows that."""

import os
from functools import partial
from importlib import import_module
from typing import Any

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from napari_brickpool.kernels.compiling import DEFERS, Compiler, NotCompiled

_COMPILER = Compiler(1)
"""Two processes that cache one function at once can mix up its files."""


def _compile(module: str, name: str, types: tuple[Any, ...]) -> None:
    getattr(import_module(module), name).compile(types)


class _Deferrer(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        """numba calls this once it has found nothing in its cache."""
        if DEFERS.get():
            function, types = happening.data["dispatcher"].py_func, happening.data["args"]
            work = partial(_compile, *(key := (function.__module__, function.__name__, types)))
            raise NotCompiled(_COMPILER.ask(key, work, work))

    def on_end(self, happening: Any) -> None:
        pass


def install() -> None:
    event.register("numba:compile", _Deferrer())
    if hasattr(os, "register_at_fork"):  # a fork would never get a lock that another thread holds
        lock = global_compiler_lock
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
