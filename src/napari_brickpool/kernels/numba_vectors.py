"""Two things that LLVM does not find in plain loops, written in its portable vector operations.

They take flat uint8 arrays and offsets, and check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16
"""Bytes in a vector, on every 64-bit processor."""

_VECTOR = ir.VectorType(ir.IntType(8), LANES)
_INT = ir.IntType(32)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def copy_vector(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """A loop this short would spend its time in setting out."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = builder.load(_address(context, builder, source, *values[:2]), align=1)
        builder.store(vector, _address(context, builder, target, *values[2:]), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def transpose_block(
    typing: Any, source: Any, start: Any, stride: Any, target: Any, at: Any, target_stride: Any
) -> Any:
    """LANES x LANES bytes, whose rows lie a stride apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(array_type: Any, array: Any, first: Any, step: Any) -> list[Any]:
            offsets = (builder.add(first, builder.mul(step, step.type(n))) for n in range(LANES))
            return [_address(context, builder, array_type, array, each) for each in offsets]

        half = LANES // 2
        zips = [
            ir.Constant(
                ir.VectorType(_INT, LANES), [n // 2 + n % 2 * LANES + k for n in range(LANES)]
            )
            for k in (0, half)
        ]
        vectors = [builder.load(row, align=1) for row in rows(source, *values[:3])]
        for _ in range(4):  # each perfect shuffle swaps one bit of row and column
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        for vector, row in zip(vectors, rows(target, *values[3:]), strict=True):
            builder.store(vector, row, align=1)

    offset = types.int64
    return types.void(source, offset, offset, target, offset, offset), generate
