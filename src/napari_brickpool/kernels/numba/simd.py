"""Vector operations in portable LLVM, for loops that LLVM does not vectorise by itself.

They take contiguous arrays and flat offsets, and check no bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

LANES = 16
"""Bytes in a vector, on every 64-bit processor."""
STRIP, HALF = 64, 32
"""Integers in a strip: one value, which LLVM keeps in as many registers as it takes. Its halves
may lie apart in memory, since the rows of a brick are only that long."""
CACHE_LINE = 64

_VECTOR = ir.VectorType(ir.IntType(8), LANES)
_INT = ir.IntType(32)


class _Strip(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.vector = ir.VectorType(ir.IntType(element.bitwidth), STRIP)
        super().__init__(f"Strip({element})")


@register_model(_Strip)
class _StripModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, strip: _Strip) -> None:
        super().__init__(manager, strip, strip.vector)


def address_of(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any = _VECTOR
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def zeros(typing: Any, dtype: Any) -> Any:
    strip = _Strip(dtype.instance_type)
    return strip(dtype), lambda *_: strip.vector(None)


@intrinsic
def load(typing: Any, source: Any, start: Any) -> Any:
    strip = _Strip(source.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, source, values[0], values[1], strip.vector)
        return builder.load(address, align=1)

    return strip(source, types.int64), generate


def _joined(builder: Any, first: Any, second: Any) -> Any:
    order = list(range(2 * first.type.count))
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))


@intrinsic
def load_halves(typing: Any, source: Any, first: Any, second: Any) -> Any:
    half = ir.VectorType(ir.IntType(source.dtype.bitwidth), HALF)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = (address_of(context, builder, source, values[0], at, half) for at in values[1:])
        return _joined(builder, *(builder.load(each, align=1) for each in addresses))

    return _Strip(source.dtype)(source, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, target: Any, at: Any, value: Any) -> Any:
    strip = _Strip(target.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, target, values[0], values[1], strip.vector)
        builder.store(values[2], address, align=1)

    return types.void(target, types.int64, strip), generate


def _of_two_strips(operation: Callable[..., Any]) -> Any:
    """Wrap an operation on two strips. The second is unsigned, and is widened to the first."""

    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return operation(builder, values[0], builder.zext(values[1], first.vector))

        return first(first, second), generate

    return apply


@_of_two_strips
def add(builder: Any, total: Any, strip: Any) -> Any:
    return builder.add(total, strip)


@_of_two_strips
def add_squares(builder: Any, total: Any, strip: Any) -> Any:
    return builder.add(total, builder.mul(strip, strip))


@_of_two_strips
def count_nonzero(builder: Any, count: Any, strip: Any) -> Any:
    is_set = builder.icmp_unsigned("!=", strip, strip.type(None))
    return builder.add(count, builder.zext(is_set, count.type))


@_of_two_strips
def larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_unsigned(">", first, second), first, second)


@_of_two_strips
def only_where(builder: Any, strip: Any, seen: Any) -> Any:
    return builder.select(builder.icmp_unsigned("!=", seen, seen.type(None)), strip, seen)


@_of_two_strips
def inverted_where(builder: Any, strip: Any, seen: Any) -> Any:
    is_set = builder.icmp_unsigned("!=", seen, seen.type(None))
    return builder.select(is_set, builder.not_(strip), seen)


@intrinsic
def prefetch(typing: Any, source: Any, start: Any) -> Any:
    """Start a cache line on its way from memory. It is a hint, and safe at any offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, source, *values)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        hint = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, into_level_2, as_data = _INT(0), _INT(2), _INT(1)
        builder.call(hint, [address, to_read, into_level_2, as_data])

    return types.void(source, types.int64), generate


@intrinsic
def copy_vector(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Copy LANES voxels in one move. A loop this short would spend its time on setting up."""
    kind = ir.VectorType(ir.IntType(source.dtype.bitwidth), LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = builder.load(
            address_of(context, builder, source, values[0], values[1], kind), align=1
        )
        builder.store(
            vector, address_of(context, builder, target, values[2], values[3], kind), align=1
        )

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def transpose_block(
    typing: Any, source: Any, start: Any, stride: Any, target: Any, at: Any, target_stride: Any
) -> Any:
    """Transpose HALF rows of LANES bytes, which lie a stride apart, as two squares at once."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(array_type: Any, place: Any, length: int) -> list[Any]:
            array, first, step = place
            kind, count = ir.VectorType(ir.IntType(8), length), HALF * LANES // length
            offsets = (builder.add(first, builder.mul(step, step.type(n))) for n in range(count))
            return [address_of(context, builder, array_type, array, at, kind) for at in offsets]

        middle, order = LANES // 2, ir.VectorType(_INT, HALF)
        zips = [
            order([n % LANES // 2 + n // LANES * LANES + n % 2 * HALF + k for n in range(HALF)])
            for k in (0, middle)
        ]
        short = [builder.load(row, align=1) for row in rows(source, values[:3], LANES)]
        vectors = [_joined(builder, short[n], short[n + LANES]) for n in range(LANES)]
        for _ in range(4):  # each perfect shuffle swaps one bit of row and column
            pairs = zip(vectors[:middle], vectors[middle:], strict=True)
            vectors = [builder.shuffle_vector(*pair, each) for pair in pairs for each in zips]
        for vector, row in zip(vectors, rows(target, values[3:], HALF), strict=True):
            builder.store(vector, row, align=1)

    offset = types.int64
    return types.void(source, offset, offset, target, offset, offset), generate
