"""A compiler from Python expressions on SIMD vectors to native functions.

Each operator of a `SimdVector` emits one instruction into a `SimdFunction`, which LLVM compiles for
the host CPU. A formula is therefore plain Python, its loops over neighbours are unrolled at compile
time, and one source serves float32 and float64. Every operation rounds as its scalar form does, so
results do not depend on the CPU.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike

from texbench.kernels.jit import ObjectCodeCache

_CPU = numba.config.CPU_NAME or llvm.get_host_cpu_name()  # type: ignore[attr-defined]
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _FEATURES is None else _FEATURES
_HAS_FMA = "+fma" in _FEATURES.split(",") or llvm.get_process_triple().startswith(("aarch", "arm"))
HAS_FUNNEL_SHIFT = "+avx512vbmi2" in _FEATURES.split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32
MAX_LANES = 16  # rows are padded by this many values, so that the last vector may overrun

# The small code model needs a function's code and constants within 2 GiB of each other. llvmlite's
# memory manager reserves one block for both; LLVM's default may map them either side of an array.
_CODE_MODEL = "small"
_USE_LLVMLITE_MEMORY_MANAGER = True

_INT64 = ir.IntType(64)


def _get_element_type(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def _make_binary_operator(
    float_op: str | None, integer_op: str | None
) -> Callable[..., SimdVector]:
    def emit_instruction(a: SimdVector, b: SimdVector | float) -> SimdVector:
        instruction = getattr(a.builder, str(float_op if a.dtype.kind == "f" else integer_op))
        return a._wrap_value(instruction(a.value, a.make_constant(b).value))

    return emit_instruction


class SimdVector:
    """An LLVM vector of `count` values of one dtype, or a scalar if `count` is None."""

    def __init__(
        self, builder: ir.IRBuilder, value: Any, dtype: DTypeLike, count: int | None
    ) -> None:
        self.builder, self.value, self.dtype, self.count = builder, value, np.dtype(dtype), count

    def _wrap_value(self, value: Any, dtype: DTypeLike | None = None) -> SimdVector:
        return SimdVector(self.builder, value, self.dtype if dtype is None else dtype, self.count)

    def _get_llvm_type(self, dtype: DTypeLike) -> ir.Type:
        element = _get_element_type(np.dtype(dtype))
        return ir.VectorType(element, self.count) if self.count else element

    def make_constant(
        self, other: SimdVector | float | list[int], dtype: DTypeLike | None = None
    ) -> SimdVector:
        """Convert a scalar or a per-lane list to a vector; return a vector unchanged."""
        if isinstance(other, SimdVector):
            return other
        constant_dtype = np.dtype(self.dtype if dtype is None else dtype)
        values = np.array(other).astype(constant_dtype).tolist()
        return self._wrap_value(self._get_llvm_type(constant_dtype)(values), constant_dtype)

    __add__ = __radd__ = _make_binary_operator("fadd", "add")
    __sub__ = _make_binary_operator("fsub", "sub")
    __mul__ = __rmul__ = _make_binary_operator("fmul", "mul")
    __and__ = _make_binary_operator(None, "and_")
    __or__ = _make_binary_operator(None, "or_")
    __xor__ = _make_binary_operator(None, "xor")
    __lshift__ = _make_binary_operator(None, "shl")
    __rshift__ = _make_binary_operator(None, "lshr")
    _divide = _make_binary_operator("fdiv", None)

    def __truediv__(self, divisor: SimdVector | float) -> SimdVector:
        """Divide, using a faster reciprocal in float32, or in float64 where it is bit-exact."""
        if isinstance(divisor, SimdVector):
            return self._divide(divisor)
        if self.dtype == np.float32 or math.frexp(divisor)[0] == 0.5:
            return self * (1 / divisor)
        if divisor == 3 and _HAS_FMA:  # Markstein's correction is bit-identical to division
            estimate = self * (1 / 3)
            residual = estimate._call_intrinsic("fma", self.make_constant(-3), self)
            return residual._call_intrinsic("fma", self.make_constant(1 / 3), estimate)
        return self._divide(divisor)

    def __ge__(self, other: SimdVector | float) -> SimdVector:
        is_float = self.dtype.kind == "f"
        compare = self.builder.fcmp_ordered if is_float else self.builder.icmp_unsigned
        return self._wrap_value(compare(">=", self.value, self.make_constant(other).value), bool)

    def __le__(self, other: SimdVector | float) -> SimdVector:
        return self.make_constant(other) >= self

    def __abs__(self) -> SimdVector:
        return self._call_intrinsic("fabs")

    def popcount(self) -> SimdVector:
        """Count the set bits in each lane."""
        return self._call_intrinsic("ctpop")

    def funnel_shift(self, low: SimdVector) -> SimdVector:
        """Shift each lane left by one bit, and shift in the highest bit of `low`."""
        return self._call_intrinsic("fshl", low, self.make_constant(1))

    def fma(self, factor: SimdVector, term: SimdVector) -> SimdVector:
        """Compute `self * factor + term`, with one rounding if the CPU has fused multiply-add."""
        return self._call_intrinsic("fmuladd", factor, term)

    def astype(self, dtype: DTypeLike) -> SimdVector:
        """Convert floats to floats, or integers to integers or floats."""
        if (target_dtype := np.dtype(dtype)) == self.dtype:
            return self
        is_wider = target_dtype.itemsize > self.dtype.itemsize
        if self.dtype.kind == "f":
            cast = self.builder.fpext if is_wider else self.builder.fptrunc
        elif target_dtype.kind == "f":
            cast = self.builder.sitofp  # faster than uitofp, and the values are small
        else:
            cast = self.builder.zext if is_wider else self.builder.trunc
        return self._wrap_value(cast(self.value, self._get_llvm_type(target_dtype)), target_dtype)

    def view(self, dtype: DTypeLike) -> SimdVector:
        """Reinterpret the bits as `dtype`."""
        return self._wrap_value(self.builder.bitcast(self.value, self._get_llvm_type(dtype)), dtype)

    def _call_intrinsic(self, name: str, *others: SimdVector) -> SimdVector:
        type_suffix = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        signature = ir.FunctionType(self.value.type, [self.value.type] * (1 + len(others)))
        name = f"llvm.{name}.v{self.count}{type_suffix}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self._wrap_value(self.builder.call(function, [x.value for x in (self, *others)]))


def where(condition: SimdVector, if_true: SimdVector, if_false: SimdVector | float) -> SimdVector:
    """Select `if_true` in the lanes where `condition` is set, and `if_false` elsewhere."""
    values = if_true.value, if_true.make_constant(if_false).value
    return if_true._wrap_value(condition.builder.select(condition.value, *values))


def min_max(a: SimdVector, b: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return the lane-wise minimum and maximum."""
    compare = a.builder.fcmp_ordered if a.dtype.kind == "f" else a.builder.icmp_unsigned
    less, greater = (a._wrap_value(compare(op, a.value, b.value), bool) for op in "<>")
    return where(less, a, b), where(greater, a, b)


class SimdFunction:
    """A native function of addresses and integers, to be called with `jit.call_function`."""

    def __init__(self, arguments: int, lanes: int) -> None:
        self.lanes, self._module = lanes, ir.Module()
        self._module.triple = llvm.get_process_triple()
        signature = ir.FunctionType(ir.VoidType(), [_INT64] * arguments)
        function = ir.Function(self._module, signature, "run")
        function.attributes.add("nounwind")
        function.attributes.alignstack = REGISTER_BYTES  # or spills would cross cache lines
        self._builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [SimdVector(self._builder, word, np.int64, None) for word in function.args]

    @contextmanager
    def loop(self, stop: SimdVector, step: int) -> Iterator[SimdVector]:
        """Emit a loop over `range(0, stop, step)`, and yield its index."""
        bounds = _INT64(0), stop.value, _INT64(step)
        with cgutils.for_range_slice(self._builder, *bounds) as (index, _):
            yield stop._wrap_value(index)

    def fold(
        self,
        iteration_count: SimdVector,
        state: list[SimdVector],
        step: Callable[[SimdVector, list[SimdVector]], list[SimdVector]],
    ) -> list[SimdVector]:
        """Emit `state = step(i, state)` for i in `range(iteration_count)`, which must be >= 1."""
        builder = self._builder
        entry_block, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        initial = [iteration_count.make_constant(0), *state]
        counter, *current = phis = [x._wrap_value(builder.phi(x.value.type)) for x in initial]
        updated = [counter + 1, *step(counter, current)]
        for phi, start, end in zip(phis, initial, updated, strict=True):
            phi.value.add_incoming(start.value, entry_block)
            phi.value.add_incoming(end.value, builder.block)
        exit_block = builder.append_basic_block()
        builder.cbranch((updated[0] >= iteration_count).value, exit_block, body)
        builder.position_at_end(exit_block)
        return updated[1:]

    def _make_pointer(
        self, address: SimdVector, dtype: np.dtype, index: SimdVector | int, llvm_type: ir.Type
    ) -> Any:
        offset = index * dtype.itemsize
        return self._builder.inttoptr((address + offset).value, llvm_type.as_pointer())

    def load_scalar(
        self, address: SimdVector, dtype: DTypeLike, index: SimdVector | int
    ) -> SimdVector:
        """Load one element of the array at `address`, without a bounds check."""
        dtype = np.dtype(dtype)
        pointer = self._make_pointer(address, dtype, index, _get_element_type(dtype))
        return SimdVector(self._builder, self._builder.load(pointer), dtype, None)

    def broadcast(self, scalar: SimdVector) -> SimdVector:
        """Copy a scalar to every lane."""
        builder, empty = self._builder, ir.VectorType(scalar.value.type, self.lanes)(None)
        first = builder.insert_element(empty, scalar.value, _INT64(0))
        zeros = ir.VectorType(ir.IntType(32), self.lanes)(None)
        return SimdVector(
            builder, builder.shuffle_vector(first, empty, zeros), scalar.dtype, self.lanes
        )

    def load(self, address: SimdVector, dtype: DTypeLike, index: SimdVector | int) -> SimdVector:
        """Load a vector from `index` of the array at `address`, without a bounds check."""
        dtype = np.dtype(dtype)
        vector_type = ir.VectorType(_get_element_type(dtype), self.lanes)
        pointer = self._make_pointer(address, dtype, index, vector_type)
        return SimdVector(self._builder, self._builder.load(pointer, align=1), dtype, self.lanes)

    def store(self, address: SimdVector, index: SimdVector | int, values: SimdVector) -> None:
        """Store a vector at `index` of the array at `address`, without a bounds check."""
        pointer = self._make_pointer(address, values.dtype, index, values.value.type)
        self._builder.store(values.value, pointer, align=1)

    def compile(self) -> None:
        """Compile the function and set `address`, which is valid for this object's lifetime."""
        self._builder.ret_void()
        with global_compiler_lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            target = llvm.Target.from_triple(self._module.triple)
            machine = target.create_target_machine(
                _CPU, _FEATURES, opt=2, reloc="pic", codemodel=_CODE_MODEL, jit=True
            )
            source = str(self._module)
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(source), machine, use_lmm=_USE_LLVMLITE_MEMORY_MANAGER
            )
            options = _CPU, _FEATURES, _CODE_MODEL, _USE_LLVMLITE_MEMORY_MANAGER
            object_cache = ObjectCodeCache(source, *options, llvm.llvm_version_info)
            self._engine.set_object_cache(object_cache.save, object_cache.load)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("run")
        del self._module, self._builder, self.arguments
