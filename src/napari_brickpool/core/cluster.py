"""Work on a Dask cluster, with results in order. Dask repeats whatever a lost worker had."""

import logging
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.version import VERSION

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 120
"""How long the cluster may be without any worker."""
_POLL_SECONDS = 0.25
_TASKS_PER_THREAD, _MOST_TASKS = 2, 512

_ADDRESS = re.compile(r"\s*((?:(?:tcp|tls|ucxx?|wss?)://)?[\w.:\[\]-]+:\d{1,5})/*\s*", re.ASCII)
_RANK = ContextVar("rank", default=0)


def rank_on_host() -> int:
    """Inside a task, give this worker's number among those of its machine."""
    return _RANK.get()


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def threads(self) -> int:
        with self._explaining():
            return max(sum(self._client.nthreads().values()), 1)

    def in_order(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        on_wait: Callable[[str], object],
    ) -> Generator[Result, None, None]:
        """Yield `work` of each item. Workers must be able to import it. `on_wait` may raise."""
        under_way: deque[Any] = deque()
        for item in items:
            with self._explaining():
                arguments = VERSION, self._ranks(), work, item
                under_way.append(self._client.submit(_run, *arguments, pure=False))
            while len(under_way) >= min(_TASKS_PER_THREAD * self.threads(), _MOST_TASKS):
                yield self._result(under_way.popleft(), on_wait)
        while under_way:
            yield self._result(under_way.popleft(), on_wait)

    def _result(self, future: Any, on_wait: Callable[[str], object]) -> Any:
        import distributed

        had_workers_at = time.monotonic()
        while True:
            with self._explaining(), self._client.as_current():
                try:
                    distributed.wait(future, _POLL_SECONDS)
                    if future.done():
                        return future.result(PATIENCE_SECONDS)
                except TimeoutError:
                    if future.status == "error":  # the task's own
                        future.result()
                has_workers = bool(self._client.nthreads())
            if has_workers:
                had_workers_at = time.monotonic()
            elif time.monotonic() - had_workers_at > PATIENCE_SECONDS:
                raise BrickpoolError(
                    f"The cluster at {self._address} has had no worker for {PATIENCE_SECONDS} s. "
                    f"Start one: dask worker {self._address}"
                )
            on_wait("" if has_workers else "waiting for a worker")

    def _ranks(self) -> dict[str, int]:
        by_host = defaultdict(list)
        for address in sorted(self._client.nthreads()):
            by_host[address.rpartition(":")[0]].append(address)
        return {address: n for own in by_host.values() for n, address in enumerate(own)}

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        try:
            yield
        except BrickpoolError:
            raise
        except KilledWorker:
            raise BrickpoolError(
                f"One slab ended each worker of {self._address} that tried it. They may have run "
                "out of memory: give them more, or fewer threads."
            ) from None
        except Exception as error:  # Dask raises many kinds, and passes on the workers' own
            if self._client.status != "running" or isinstance(error, CommClosedError):
                raise BrickpoolError(
                    f"The connection to the scheduler at {self._address} was lost. Start it and "
                    "its workers again."
                ) from None
            raise BrickpoolError(
                f"The cluster at {self._address} failed: {type(error).__name__}: {error}. Check "
                "that its scheduler runs, and that it and its workers have napari-brickpool."
            ) from None


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError:
        raise BrickpoolError(
            "A scheduler needs Dask distributed. Install the extra [cluster], or: "
            "pip install distributed"
        ) from None
    if not isinstance(address, str) or not (match := _ADDRESS.fullmatch(address)):
        raise BrickpoolError(f"{address!r} is no scheduler's address. Give tcp://HOST:PORT.")
    address = match[1]
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise BrickpoolError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    log = logging.getLogger("distributed.client")
    log.addFilter(_is_no_traceback)  # the loss of a scheduler is reported in our own words
    try:
        yield Cluster(client, address)
    finally:
        client.close()
        log.removeFilter(_is_no_traceback)


def _is_no_traceback(record: logging.LogRecord) -> bool:
    return record.exc_info is None


def _run(wanted: str, ranks: dict[str, int], work: Callable[[Item], Result], item: Item) -> Result:
    from distributed import get_worker

    address = get_worker().address
    if wanted != VERSION:
        raise BrickpoolError(
            f"The worker {address} has napari-brickpool {VERSION}, and this is {wanted}. Install "
            "the same version everywhere."
        )
    _RANK.set(ranks.get(address, 0))
    try:
        return work(item)
    except BrickpoolError as error:
        raise BrickpoolError(f"On the worker {address}: {error}") from None
