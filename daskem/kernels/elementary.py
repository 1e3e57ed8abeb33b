"""exp and log of vectors, good to a few units in the last place. libm would take one lane at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from daskem.kernels.jit import intrinsic
from daskem.kernels.vectors import Typed, VectorType

# ln 2 in two parts, the first so short that its product with an exponent is exact in either precision.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4


class _Emitter:
    """Arithmetic on one vector type, where Python's numbers stand for constants."""

    def __init__(self, builder: Any, vector: VectorType) -> None:
        self.builder = builder
        self.double = vector.dtype.bitwidth == 64
        self.floats = vector.llvm
        self.integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)
        self.dtype = np.dtype(vector.dtype.name)
        self.mantissa_bits = np.finfo(self.dtype).nmant
        # Adding this rounds to an integer and leaves it in the low bits.
        self.rounder = 1.5 * 2.0**self.mantissa_bits

    def __getattr__(self, instruction: str) -> Callable[..., Any]:
        flags = {"flags": ["contract"]} if instruction in ("fadd", "fsub", "fmul") else {}
        return lambda *operands: getattr(self.builder, instruction)(*map(self._operand, operands), **flags)

    def _operand(self, value: Any) -> Any:
        if not isinstance(value, int | float):
            return value
        vector = self.floats if isinstance(value, float) else self.integers
        return ir.Constant(vector, [ir.Constant(vector.element, value)] * vector.count)

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.dtype).view(f"i{self.dtype.itemsize}"))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        result = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            result = self.fadd(self.fmul(result, x), coefficient)
        return result


@intrinsic
def exp(_: Any, vector: Any) -> Typed:
    """exp(x) for x <= 0. Results that would lead to slow subnormal products are zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        do, x = _Emitter(builder, vector), values[0]
        rounded = do.fadd(do.fmul(x, 1 / math.log(2)), do.rounder)
        exponent = do.fsub(rounded, do.rounder)
        rest = do.fadd(do.fmul(exponent, -_LN2_LOW), do.fadd(do.fmul(exponent, -_LN2_HIGH), x))
        series = do.polynomial(rest, [1 / math.factorial(n) for n in range(13 if do.double else 8)])
        scale = do.shl(do.bitcast(rounded, do.integers), do.mantissa_bits)
        result = do.bitcast(do.add(do.bitcast(series, do.integers), scale), do.floats)
        return do.select(do.fcmp_ordered(">", x, -650.0 if do.double else -60.0), result, 0.0)

    return vector(vector), emit


@intrinsic
def log(_: Any, vector: Any) -> Typed:
    """log(x) for normal x > 0. Zero gives -inf."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        do, x = _Emitter(builder, vector), values[0]
        bits = do.bitcast(x, do.integers)
        # x = 2**power * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
        power = do.ashr(do.sub(bits, do.bits_of(math.sqrt(0.5))), do.mantissa_bits)
        mantissa = do.bitcast(do.sub(bits, do.shl(power, do.mantissa_bits)), do.floats)
        exponent = do.fsub(do.bitcast(do.add(power, do.bits_of(do.rounder)), do.floats), do.rounder)
        ratio = do.fdiv(do.fsub(mantissa, 1.0), do.fadd(mantissa, 1.0))
        series = do.polynomial(do.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(10 if do.double else 5)])
        result = do.fadd(do.fmul(exponent, math.log(2)), do.fmul(ratio, series))
        return do.select(do.fcmp_ordered(">", x, 0.0), result, -math.inf)

    return vector(vector), emit
