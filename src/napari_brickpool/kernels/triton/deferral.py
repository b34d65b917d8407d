"""Hand Triton's compilations to the background, where a caller allows that.

It imports torch only where it needs a GPU, so that the compiler's process starts quickly.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from napari_brickpool.kernels.compiling import DEFERS, Compiler, NotCompiled

_COMPILER = Compiler(min((os.cpu_count() or 1) // 2 + 1, 8))
_WARP, _NOTE = 32, "brickpool"


class _Pointer(NamedTuple):
    """What Triton needs to know of a tensor in order to compile."""

    dtype: str

    def mock(self) -> Any:
        own = getattr(tl, "int1" if self.dtype == "bool" else self.dtype)
        return SimpleNamespace(dtype=own, data_ptr=lambda: 0)


class Kernel:
    """A kernel that is compiled for any integers and any `points`, so that no slider recompiles."""

    def __init__(self, function: Callable[..., None]) -> None:
        hints = function.__annotations__
        integers = [name for name, hint in hints.items() if hint in (tl.int32, tl.int64)]
        self._jit = triton.jit(function, do_not_specialize=[*integers, "points"])
        self._names = function.__module__, function.__name__
        self._is_fixed = [hint in (tl.constexpr, tl.tensor) for hint in hints.values()]
        self._ready: set[object] = set()

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., Any]:
        return partial(self._launch, grid)

    def _launch(self, grid: tuple[int, ...], *given: Any, **options: Any) -> Any:
        if DEFERS.get():
            self._check_compiled(given, options)
        return self._jit[grid](*given, **options)

    def _check_compiled(self, given: tuple[Any, ...], options: dict[str, Any]) -> None:
        device, pairs = given[0].get_device(), zip(given, self._is_fixed, strict=False)
        variant = (*(getattr(each, "dtype", each) for each, is_fixed in pairs if is_fixed),)
        if (key := (self._names, device, variant, *options.items())) in self._ready:
            return
        import torch

        major, minor = torch.cuda.get_device_capability(device)
        recipe = key[2:], major, minor, self._jit.cache_key, triton.__version__
        notes = get_cache_manager(hashlib.sha256(repr(recipe).encode()).hexdigest())
        # A note in Triton's own cache says that it has the kernel, and goes when that is emptied.
        if notes.get_file(_NOTE) or torch.cuda.is_current_stream_capturing():
            return self._ready.add(key)
        plain = [
            _Pointer(str(each.dtype).removeprefix("torch.")) if torch.is_tensor(each) else each
            for each in given
        ]

        def load() -> None:
            with torch.cuda.device(device):
                self.compile(plain, options)[1, 1, 1]  # indexing builds its launcher
            with suppress(OSError):
                notes.put("", _NOTE, binary=False)
            self._ready.add(key)

        remote = partial(_compile_without_gpu, *self._names, 10 * major + minor, plain, options)
        raise NotCompiled(_COMPILER.ask(key, remote, load))

    def compile(self, plain: list[Any], options: dict[str, Any]) -> Any:
        mocks = (each.mock() if isinstance(each, _Pointer) else each for each in plain)
        return self._jit.warmup(*mocks, grid=(1,), **options)


def _compile_without_gpu(
    module: str, name: str, capability: int, plain: list[Any], options: dict[str, Any]
) -> None:
    """Triton asks its driver only which GPU it is for. A real one would take memory on that."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, _WARP),
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # Triton can do without it
    getattr(import_module(module), name).compile(plain, options)
