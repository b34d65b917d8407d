"""`Standby`: a tuned back end, for whose kernels plain torch stands in until they are compiled."""

import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from napari_brickpool.core.cancellation import EXITING, POLL_SECONDS, check_stop
from napari_brickpool.core.progress import announce
from napari_brickpool.kernels.compiling import AWAITED, DEFERS, NotCompiled, NowCompiled
from napari_brickpool.kernels.interface import Backend

_WAITS = {"directions"}
"""The back ends round differently, which would show as seams between a volume's blocks."""


class Standby:
    """It has the methods of `Backend`. Those that torch lacks raise `NotCompiled` meanwhile."""

    def __init__(self, name: str, tuned: Backend, plain: Backend) -> None:
        self._name, self._tuned, self._plain = name, tuned, plain
        self.failure = ""
        """Why the tuned kernels do not work. Once it is set, torch does all of the work."""

    def __getattr__(self, name: str) -> Any:
        tuned, plain = getattr(self._tuned, name), getattr(self._plain, name)
        setattr(self, name, method := tuned and partial(self._call, name, tuned, plain))
        return method

    def _call(
        self, name: str, tuned: Callable[..., Any], plain: Callable[..., Any] | None, *given: Any
    ) -> Any:
        while True:
            token = DEFERS.set(True)
            try:
                return plain(*given) if self.failure and plain else tuned(*given)
            except NotCompiled as pending:
                future = pending.future
            finally:
                DEFERS.reset(token)
            if future.done() and not self.failure and (error := future.exception()):
                self.failure = why_broken(self._name, error)
                warnings.warn(f"Using the slower torch kernels. {self.failure}", stacklevel=2)
            if plain is None:
                raise NotCompiled(future)
            if name in _WAITS and not EXITING.is_set():
                _wait_for(future)
                continue
            awaited = AWAITED.set(future)
            try:
                return plain(*given)
            except NowCompiled:
                pass
            finally:
                AWAITED.reset(awaited)


def why_broken(name: str, error: BaseException) -> str:
    return f"{name} does not work here: {type(error).__name__}: {error}".splitlines()[0]


def _wait_for(future: Future[None]) -> None:
    announce("Compiling a kernel, which only a first run has to do…")
    while wait([future], POLL_SECONDS).not_done and not EXITING.is_set():
        check_stop()
