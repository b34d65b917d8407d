"""Vectors of 16 numbers in portable LLVM, for loops that LLVM would not vectorise.

Loads and stores take contiguous arrays and flat offsets, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

from napari_brickpool.kernels.numba.simd import address_of

LANES = 16

_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.vector = ir.VectorType(_ELEMENTS.get(element) or ir.IntType(element.bitwidth), LANES)
        super().__init__(f"Lanes({element})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


_FLAGS = _Lanes(types.boolean)


def _converted(builder: Any, vector: Any, source: _Lanes, target: _Lanes) -> Any:
    if source == target:
        return vector
    if source == _FLAGS:
        return builder.uitofp(vector, target.vector)
    if isinstance(source.element, types.Integer):
        return (builder.sitofp if source.element.signed else builder.uitofp)(vector, target.vector)
    is_wider = target.element.bitwidth > source.element.bitwidth
    return (builder.fpext if is_wider else builder.fptrunc)(vector, target.vector)


def _shuffled(builder: Any, vector: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(order))(order))


@intrinsic
def load(typing: Any, source: Any, start: Any, dtype: Any) -> Any:
    """Load 16 values of any type, as floats of `dtype`."""
    stored, lanes = _Lanes(source.dtype), _Lanes(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, source, values[0], values[1], stored.vector)
        return _converted(builder, builder.load(address, align=1), stored, lanes)

    return lanes(source, types.int64, dtype), generate


@intrinsic
def load_flags(typing: Any, source: Any, start: Any) -> Any:
    """Load 16 integers, and flag those that are not 0."""
    stored = _Lanes(source.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, source, values[0], values[1], stored.vector)
        return builder.icmp_unsigned("!=", builder.load(address, align=1), stored.vector(None))

    return _FLAGS(source, types.int64), generate


@intrinsic
def store(typing: Any, target: Any, at: Any, lanes: Any) -> Any:
    stored = _Lanes(target.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, target, values[0], values[1], stored.vector)
        builder.store(_converted(builder, values[2], lanes, stored), address, align=1)

    return types.void(target, types.int64, lanes), generate


@intrinsic
def bits(typing: Any, lanes: Any) -> Any:
    """View float32 as int32."""
    wholes = _Lanes(types.int32)
    return wholes(lanes), lambda _, builder, __, values: builder.bitcast(values[0], wholes.vector)


@intrinsic
def add_to(typing: Any, target: Any, at: Any, lanes: Any) -> Any:
    """Add 16 integers to an array of wider ones."""
    stored = _Lanes(target.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, target, values[0], values[1], stored.vector)
        sums = builder.add(builder.load(address, align=1), builder.sext(values[2], stored.vector))
        builder.store(sums, address, align=1)

    return types.void(target, types.int64, lanes), generate


def _root(builder: Any, vector: Any, **options: Any) -> Any:
    name = f"llvm.sqrt.v{LANES}{vector.type.element.intrinsic_name}"
    root = get_or_insert_function(builder.module, ir.FunctionType(vector.type, [vector.type]), name)
    return builder.call(root, [vector], **options)


@intrinsic
def root(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, values: _root(builder, values[0])


@intrinsic
def quick_root(typing: Any, lanes: Any) -> Any:
    """Give the square roots of float32 that are 0 or at least 1, to within a few roundings.

    In this form LLVM may use the processor's estimate, which is several times as quick.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at_least_one = _extreme(">")(builder, values[0], lanes.vector([1] * LANES))
        roots = _root(builder, at_least_one, fastmath=["fast"])
        return builder.fdiv(values[0], roots, flags=["fast"])

    return lanes(lanes), generate


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """Put one number into every lane."""
    lanes = _Lanes(value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(lanes.vector(None), values[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * LANES)

    return lanes(value), generate


@intrinsic
def exact_zeros(typing: Any, voxels: Any) -> Any:
    """Give zeros of a type in which a few hundred `voxels` add up: float32 does for integers."""
    lanes = _Lanes(types.float64 if isinstance(voxels.dtype, types.Float) else types.float32)
    return lanes(voxels), lambda *_: lanes.vector(None)


@intrinsic
def holds_floats(typing: Any, voxels: Any) -> Any:
    return types.boolean(voxels), lambda *_: ir.IntType(1)(isinstance(voxels.dtype, types.Float))


@intrinsic
def bias_of(typing: Any, voxels: Any) -> Any:
    """Give what `load_biased` subtracts."""
    return types.float64(voxels), lambda *_: ir.DoubleType()(2**15 * (voxels.dtype == types.uint16))


@intrinsic
def load_biased(typing: Any, source: Any, start: Any) -> Any:
    """Load 16 integers as int16, which for uint16 means taking 32,768 off."""
    stored, lanes = _Lanes(source.dtype), _Lanes(types.int16)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, source, values[0], values[1], stored.vector)
        words = builder.zext(builder.load(address, align=1), lanes.vector)
        return builder.xor(words, lanes.vector([-(2**15) * (source.dtype == types.uint16)] * LANES))

    return lanes(source, types.int64), generate


_PAIRED = (0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15)
"""The order in which x86 interleaves two vectors at no cost. Applying it twice undoes it."""


@intrinsic
def dot(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Give a x c + b x d of int16 as int32, in an order that `in_order` puts right."""
    lanes = _Lanes(types.int32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = ir.VectorType(ir.IntType(32), 2 * LANES)(
            [n + k for n in _PAIRED for k in (0, LANES)]
        )
        pairs = (builder.shuffle_vector(*two, order) for two in (values[:2], values[2:]))
        products = builder.mul(*(builder.sext(each, order.type) for each in pairs))
        return builder.add(*(_shuffled(builder, products, range(k, 2 * LANES, 2)) for k in (0, 1)))

    return lanes(a, b, c, d), generate


@intrinsic
def in_order(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, values: _shuffled(builder, values[0], _PAIRED)


@intrinsic
def upper_half(typing: Any, lanes: Any) -> Any:
    """Give the upper 16 bits of each int32, without a sign."""
    return lanes(lanes), lambda _, builder, __, v: builder.lshr(v[0], lanes.vector([16] * LANES))


@intrinsic
def any_nan(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("uno", *values * 2), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(lanes), generate


@intrinsic
def where(typing: Any, flags: Any, chosen: Any, other: Any) -> Any:
    return chosen(flags, chosen, other), lambda _, builder, __, values: builder.select(*values)


def _of_two(operation: Callable[..., Any], *, gives_flags: bool = False) -> Any:
    """Wrap an operation on two vectors. The second is converted to the type of the first."""

    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            other = _converted(builder, values[1], second, first)
            return operation(builder, values[0], other)

        return (_FLAGS if gives_flags else first)(first, second), generate

    return apply


def _of_all(operation: Callable[..., Any]) -> Any:
    """Wrap an operation on two vectors as one that joins all lanes of one vector, in halves."""

    @intrinsic
    def apply(typing: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (vector,) = values
            while (count := vector.type.count) > 1:
                halves = range(count // 2), range(count // 2, count)
                vector = operation(builder, *(_shuffled(builder, vector, h) for h in halves))
            return builder.extract_element(vector, ir.IntType(32)(0))

        return lanes.element(lanes), generate

    return apply


def _arithmetic(name: str) -> Callable[..., Any]:
    def operate(builder: Any, first: Any, second: Any) -> Any:
        if isinstance(first.type.element, ir.IntType):
            return getattr(builder, name)(first, second)
        return getattr(builder, f"f{name}")(first, second, flags=["contract"])

    return operate


def _extreme(comparison: str) -> Callable[..., Any]:
    """Choose between two vectors. Where the first is NaN, the second is taken."""

    def operate(builder: Any, first: Any, second: Any) -> Any:
        is_integer = isinstance(first.type.element, ir.IntType)
        compare = builder.icmp_signed if is_integer else builder.fcmp_ordered
        return builder.select(compare(comparison, first, second), first, second)

    return operate


def _has_data(builder: Any, values: Any, no_data: Any) -> Any:
    is_number = builder.fcmp_ordered("ord", values, values)
    return builder.and_(is_number, builder.fcmp_unordered("!=", values, no_data))


add, subtract, multiply = (_of_two(_arithmetic(name)) for name in ("add", "sub", "mul"))
larger, smaller = _of_two(_extreme(">")), _of_two(_extreme("<"))
sum_of, largest_of, smallest_of = map(_of_all, (_arithmetic("add"), _extreme(">"), _extreme("<")))
like = _of_two(lambda builder, first, second: second)
"""Convert the second vector to the type of the first."""
has_data = _of_two(_has_data, gives_flags=True)


def _define(symbol: Callable[..., Any], operation: Any) -> None:
    """Give vectors an operator, so that a formula written for numbers takes them too."""

    def choose(first: Any, second: Any) -> Any:
        def apply(first: Any, second: Any) -> Any:
            return operation(first, second)

        return apply if isinstance(first, _Lanes) and isinstance(second, _Lanes) else None

    overload(symbol, jit_options={"forceinline": True, "_nrt": False})(choose)


def _comparison(sign: str) -> Any:
    return _of_two(lambda builder, *both: builder.fcmp_ordered(sign, *both), gives_flags=True)


_define(operator.add, add)
_define(operator.sub, subtract)
_define(operator.mul, multiply)
_define(operator.truediv, _of_two(_arithmetic("div")))
_define(operator.and_, _of_two(lambda builder, *both: builder.and_(*both)))
_define(operator.gt, _comparison(">"))
_define(operator.ge, _comparison(">="))
