"""Explicit SIMD vectors for numba, as wide as the CPU's registers, in either precision.

A *vector* fills one register. A *strip* is `STRIP` registers side by side, which LLVM splits again, so
one line of arithmetic on strips is a register-blocked loop on any CPU. Both take + - * / with each
other and with numbers. Indices are tuples, and lanes run along an array's last axis.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from daskem.kernels.jit import CPU_FEATURES, intrinsic

REGISTER_BYTES = 64 if "+avx512f" in CPU_FEATURES else 32 if "+avx" in CPU_FEATURES else 16
# Kernels keep four strips of sums in registers, of which AVX-512 and ARM have 32 and the others 16.
STRIP = 4 if "+avx512f" in CPU_FEATURES or "+neon" in CPU_FEATURES else 2

type Vector = Any
type Typed = Any
"""What an intrinsic returns to numba: its signature and the function that emits its code."""


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype = dtype
        self.count = registers * REGISTER_BYTES * 8 // dtype.bitwidth
        self.llvm = ir.VectorType(ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType(), self.count)
        super().__init__(f"Vector({dtype} x {self.count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(cgutils.int32_t, len(picks)), picks))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    """A number goes to every lane, and a vector to every register of a strip."""
    if isinstance(given, VectorType):
        return _shuffle(builder, value, value, (lane % given.count for lane in range(wanted.count)))
    number = context.cast(builder, value, given, wanted.dtype)
    first_lane = builder.insert_element(ir.Constant(wanted.llvm, None), number, cgutils.int32_t(0))
    return _shuffle(builder, first_lane, first_lane, [0] * wanted.count)


def _widest(*operands: Any) -> VectorType | None:
    return max((each for each in operands if isinstance(each, VectorType)), key=lambda v: v.count, default=None)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    wanted = _widest(*signature.args)
    assert wanted is not None
    return [_as_vector(context, builder, *pair, wanted) for pair in zip(values, signature.args, strict=True)]


def _define_arithmetic(instruction: str, *operators: Callable[..., Any]) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # "contract" allows fused multiply-adds and nothing else, so NaN and infinity keep their meaning.
        return getattr(builder, instruction)(*_operands(context, builder, signature, values), flags=["contract"])

    for each in operators:
        type_callable(each)(lambda context: lambda left, right: _widest(left, right))
        for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(each, *pair)(emit)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, to: Any, row: int = 0) -> Any:
    """The address of `array[index]`, some rows further down, as a pointer to an LLVM vector."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, given, types.intp)
        for value, given in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    if row:
        index[-2] = builder.add(index[-2], cgutils.intp_t(row))
    checked = bool(config.BOUNDSCHECK)
    if checked:
        last_lane = [*index[:-1], builder.add(index[-1], cgutils.intp_t(to.count - 1))]
        cgutils.get_item_pointer(context, builder, array_type, array, last_lane, boundscheck=True)
    item = cgutils.get_item_pointer(context, builder, array_type, array, index, boundscheck=checked)
    return builder.bitcast(item, to.as_pointer())


def _load(context: Any, builder: Any, signature: Any, values: Any, llvm: Any, row: int = 0) -> Any:
    return builder.load(_pointer(context, builder, signature, values, llvm, row), align=4, typ=llvm)


def _loader(registers: int) -> Any:
    def typed(_: Any, array: Any, index: Any) -> Typed:
        vector = VectorType(array.dtype, registers)
        return vector(array, index), lambda *emitting: _load(*emitting, llvm=vector.llvm)  # type: ignore[misc]

    return intrinsic(typed)


load = _loader(1)
load_strip = _loader(STRIP)


@intrinsic
def item(_: Any, array: Any, index: Any) -> Typed:
    """`array[index]` without the test for negative indices, which costs in an innermost loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one_lane = ir.VectorType(context.get_value_type(array.dtype), 1)
        return builder.extract_element(_load(context, builder, signature, values, one_lane), cgutils.int32_t(0))

    return array.dtype(array, index), emit


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Typed:
    return bits(bits), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.false_bit)


@intrinsic
def load_every(_: Any, array: Any, index: Any, step: Any) -> Typed:
    """A vector of the numbers that lie `step` apart in memory."""
    vector = VectorType(array.dtype, 1)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = vector.llvm.element
        first = _pointer(context, builder, signature, values, ir.VectorType(number, 1))
        first, result = builder.bitcast(first, number.as_pointer()), ir.Constant(vector.llvm, None)
        for lane in range(vector.count):
            address = builder.gep(first, [builder.mul(values[2], cgutils.intp_t(lane))])
            result = builder.insert_element(result, builder.load(address), cgutils.int32_t(lane))
        return result

    return vector(array, index, types.intp), emit


@intrinsic
def load_rows(_: Any, array: Any, index: Any) -> Typed:
    """A strip that holds one vector from each of `STRIP` successive rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = VectorType(array.dtype, 1).llvm
        rows = [_load(context, builder, signature, values, one, row) for row in range(STRIP)]
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return rows[0]

    return VectorType(array.dtype, STRIP)(array, index), emit


@intrinsic
def splat_rows(_: Any, array: Any, index: Any) -> Typed:
    """A strip whose registers are filled with `STRIP` successive numbers, to go with `load_rows`."""
    strip = VectorType(array.dtype, STRIP)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = _load(context, builder, signature, values, ir.VectorType(strip.llvm.element, STRIP))
        return _shuffle(builder, numbers, numbers, (lane * STRIP // strip.count for lane in range(strip.count)))

    return strip(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values, vector.llvm), align=4)

    return (types.void(array, index, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def store_rows(_: Any, array: Any, index: Any, strip: Any) -> Typed:
    """The reverse of `load_rows`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        one = VectorType(array.dtype, 1)
        for row in range(STRIP):
            vector = _shuffle(builder, values[2], values[2], range(row * one.count, (row + 1) * one.count))
            builder.store(vector, _pointer(context, builder, signature, values, one.llvm, row), align=4)

    return types.void(array, index, strip), emit


def _fold(builder: Any, vector: Any, groups: int) -> Any:
    """The sums of equal groups of adjacent lanes, in float64."""
    while vector.type.count > groups:
        half = vector.type.count // groups // 2
        lower = [lane for lane in range(vector.type.count) if lane // half % 2 == 0]
        upper = [lane + half for lane in lower]
        vector = builder.fadd(_shuffle(builder, vector, vector, lower), _shuffle(builder, vector, vector, upper))
    doubles = ir.VectorType(ir.DoubleType(), groups)
    return vector if vector.type == doubles else builder.fpext(vector, doubles)


@intrinsic
def add_sums(_: Any, array: Any, index: Any, strip: Any) -> Typed:
    """Add the sum of each of a strip's registers to `STRIP` successive numbers of a float64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums = _fold(builder, values[2], STRIP)
        pointer = _pointer(context, builder, signature, values, sums.type)
        builder.store(builder.fadd(builder.load(pointer, align=8, typ=sums.type), sums), pointer, align=8)

    return types.void(array, index, strip), emit


@intrinsic
def total(_: Any, vector: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1), cgutils.int32_t(0))

    return types.float64(vector), emit


def _filler(registers: int) -> Any:
    def typed(_: Any, like: Any, number: Any) -> Typed:
        vector = VectorType(like.dtype, registers)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _as_vector(context, builder, values[1], number, vector)

        return vector(like, number), emit

    return intrinsic(typed)


splat = _filler(1)
splat_strip = _filler(STRIP)


@intrinsic
def lanes(_: Any, like: Any) -> Typed:
    """How many numbers of an array's or a vector's dtype fit in a register."""
    return types.intp(like), lambda *emitting: cgutils.intp_t(VectorType(like.dtype, 1).count)


@intrinsic
def if_above(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Typed:
    """`then if left > right else otherwise` in each lane. NaN is above nothing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, chosen, other = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", a, b), chosen, other)

    vector = _widest(left, right, then, otherwise)
    return vector and (vector(left, right, then, otherwise), emit)


@intrinsic
def lanes_above(_: Any, left: Any, right: Any) -> Typed:
    """An integer with a bit set for each lane in which `left > right`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(above, ir.IntType(above.type.count)), cgutils.intp_t)

    return types.intp(left, right), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Typed:
    return types.intp(bits), lambda context, builder, signature, values: builder.ctpop(values[0])
