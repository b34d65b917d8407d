"""List the available devices, and work out how much of their memory may be used."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError, DoesNotFit
from napari_brickpool.core.sizes import MIB, Budget, Share, format_size, parse_memory
from napari_brickpool.model.voxel_format import VoxelFormat

LARGEST_TENSOR = {"mps": 2**31 - 1}
"""Past this many elements, indexing on MPS silently gives zeros."""
_SURELY_FITS = 256 * MIB
_LARGEST_PINNED_RESULT = 256 * MIB


CGROUP_MOUNT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")

_CGROUP_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)
"""For v2 and v1: the controller, the cap's file, and what counts of `memory.stat`. The page cache
does not count, because the system gives it up when asked."""
_promises: list[weakref.WeakMethod[Callable[[], int]]] = []


def available_devices() -> list[str]:
    """List the names of the devices, fastest first."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    cards = cards if cards and torch.cuda.is_available() else []
    return [*cards, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def resolve_device(device: str | torch.device, formats: Iterable[VoxelFormat] = ()) -> torch.device:
    """Check a device's name, and that it can hold pools of `formats`."""
    available = available_devices()
    name = str(device).strip().lower()
    if any(each.is_wide for each in formats):
        if name.startswith("mps"):
            raise BrickpoolError(
                "Exact sums of this data need float64, which MPS lacks. Use the device cpu or auto."
            )
        available = [each for each in available if each != "mps"]
    if name == "auto":
        name = available[0].partition(":")[0]
    if name == "cuda" and available[0].startswith("cuda"):
        name = f"cuda:{torch.cuda.current_device()}"
    name = {"cpu:0": "cpu", "mps:0": "mps"}.get(name, name)
    if name not in available:
        raise BrickpoolError(
            f"There is no device {str(device)!r} here. Use one of: auto, {', '.join(available)}."
        )
    return torch.device(name)


def float64_device(device: torch.device) -> torch.device:
    """Give the device for work in float64: the same one, or the CPU in place of MPS."""
    return torch.device("cpu") if device.type == "mps" else device


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        # Read the statistics once, because each of torch's shorthands would flatten them all again.
        stats = torch.cuda.memory_stats_as_nested_dict(device)
        reserved, used = (
            stats[name]["all"]["current"] if stats else 0
            for name in ("reserved_bytes", "allocated_bytes")
        )
        return int(torch.cuda.mem_get_info(device)[0] + reserved - used)
    # psutil sees the whole host, but a container is killed at its own limit.
    host: int = min([psutil.virtual_memory().available, *_cgroup_headrooms()])
    if device.type == "mps":
        return min(host, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    untouched = (promised() for promised in filter(None, [each() for each in _promises]))
    return max(host - sum(untouched), 0)


def promise(device: torch.device, untouched_bytes: Callable[[], int]) -> None:
    """Register a CPU pool's unwritten slots, which the system still counts as free memory."""
    if device.type == "cpu":
        _promises.append(weakref.WeakMethod(untouched_bytes, _promises.remove))


def memory_budget(device: torch.device, memory: float | str | None, reclaimed: int = 0) -> Budget:
    """Work out what pools may take. `reclaimed` bytes will soon be freed, and count as free."""
    free = free_memory(device) + reclaimed
    origin = f"{format_size(free)} free on {device}"
    if isinstance(limit := parse_memory(memory), Share):
        budget = Budget(int(free * limit.fraction), f"{limit} of {origin}")
    elif limit < free:
        budget = Budget(limit, f"the limit that was set, with {origin}")
    else:
        budget = Budget(free, origin)
    if budget.nbytes > (largest := LARGEST_TENSOR.get(device.type, budget.nbytes)):
        limit_each = f"{format_size(largest)} for each pool, the largest safe tensor on {device}"
        return Budget(budget.nbytes, f"{budget.origin}; {limit_each}", largest)
    return budget


def check_result_fits(nbytes: int, device: torch.device, what: str) -> None:
    if nbytes > _SURELY_FITS and nbytes > (room := memory_budget(device, 2**62)).for_one:
        raise DoesNotFit(
            f"{what} needs {format_size(nbytes)}, but only {format_size(room.for_one)} may be "
            f"used ({room.origin}). Ask for a smaller region."
        )


def release_cached(device: torch.device) -> None:
    """Hand freed memory back to the driver, where other programs can have it."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()


def finish_work(device: torch.device) -> None:
    """Wait for the device to finish the work that this thread has queued."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    elif device.type == "mps":
        torch.mps.synchronize()


def to_host(tensor: Tensor) -> NDArray[Any]:
    """Copy a tensor to NumPy. Later calls never overwrite the result."""
    return Download(tensor).array()


class Download:
    """A copy from a device to NumPy. On CUDA it is asynchronous until `array` is called."""

    def __init__(self, tensor: Tensor) -> None:
        self._arrival: torch.Event | None = None
        if tensor.is_cuda and tensor.nbytes <= _LARGEST_PINNED_RESULT:
            # torch keeps freed pinned blocks, so only the first result of a size pays for pinning.
            self._host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            self._host.copy_(tensor, non_blocking=True)
            self._arrival = torch.cuda.current_stream(tensor.device).record_event()
        else:
            self._host = tensor.cpu()

    def array(self) -> NDArray[Any]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._host.numpy()


def _cgroup_headrooms() -> Iterator[int]:
    """Yield the bytes left under the cap of this process's group, and of each group above it."""
    groups = {
        controller: PurePosixPath(group.lstrip("/"))
        for _, controllers, group in (line.split(":", 2) for line in _lines(CGROUP_MEMBERSHIP))
        for controller in controllers.split(",")
    }
    for controller, cap_file, counted in _CGROUP_VERSIONS:
        own = groups.get(controller, PurePosixPath())
        for folder in (CGROUP_MOUNT / controller / group for group in (own, *own.parents)):
            # For no cap v2 writes "max", and v1 a number that is larger than any memory.
            if (cap := "".join(_lines(folder / cap_file))).isdecimal():
                usage = dict(line.split() for line in _lines(folder / "memory.stat"))
                yield max(int(cap) - sum(int(usage.get(key, 0)) for key in counted), 0)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []
