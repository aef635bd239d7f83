"""Vector code for the CPU at hand, written as Python: what Triton is to the GPU kernels.

A kernel is a Python function that runs once, on `Value`s, and so records its arithmetic. llvmlite compiles the record
in a tenth of a second, with no C compiler. Python's own loops are unrolled; those over `Code.range` remain loops.
"""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from llvmlite import binding, ir

_INTEGER, _FLOAT = ir.IntType(64), ir.FloatType()
_FLOAT_BYTES = 4


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _Bfloat16()


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    """As LLVM spells them: "+avx2,+fma,-avx512f"."""
    lanes: int
    """Floats in a vector."""
    registers: int


@cache
def host() -> Processor:
    features = binding.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    registers = 32 if lanes == 16 or binding.get_process_triple().startswith(("aarch64", "arm64")) else 16
    return Processor(binding.get_host_cpu_name(), features.flatten(), lanes, registers)


class Value:
    """An integer, a truth value, a vector of floats, or the address of a float, to which integers can be added."""

    def __init__(self, builder: ir.IRBuilder, raw: Any) -> None:
        self._builder, self.raw = builder, raw

    def operand(self, other: "Value | float") -> Any:
        return other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)

    def _apply(self, operation: str, other: "Value | float") -> "Value":
        if isinstance(self.raw.type, ir.VectorType):  # "contract" lets a product and a sum become one instruction
            raw = getattr(self._builder, f"f{operation}")(self.raw, self.operand(other), flags=["contract"])
        else:
            raw = getattr(self._builder, operation)(self.raw, self.operand(other))
        return Value(self._builder, raw)

    def __add__(self, other: "Value | float") -> "Value":
        if self.raw.type.is_pointer:
            offset = other.raw if isinstance(other, Value) else _INTEGER(other)
            return Value(self._builder, self._builder.gep(self.raw, [offset]))
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def reciprocal(self) -> "Value":
        return Value(self._builder, self._builder.fdiv(self.operand(1.0), self.raw))

    def __floordiv__(self, other: "Value | int") -> "Value":
        return self._apply("udiv", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._apply("urem", other)

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._apply("ashr", other)

    def __and__(self, other: "Value") -> "Value":
        return self._apply("and_", other)

    def _compare(self, sign: str, other: "Value | float") -> "Value":
        compare = self._builder.fcmp_ordered if isinstance(self.raw.type, ir.VectorType) else self._builder.icmp_signed
        return Value(self._builder, compare(sign, self.raw, self.operand(other)))

    def __lt__(self, other: "Value | float") -> "Value":
        return self._compare("<", other)

    def __ge__(self, other: "Value | float") -> "Value":
        return self._compare(">=", other)


class Code:
    """A function that is being recorded. Its one argument is an array of 64-bit integers."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.module = ir.Module()
        self._vector = ir.VectorType(_FLOAT, lanes)
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [_INTEGER.as_pointer()]), "kernel")
        self._arguments = function.args[0]
        self.builder = ir.IRBuilder(function.append_basic_block())

    def _value(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def _pointer(self, address: Value, kind: ir.Type) -> Any:
        return self.builder.bitcast(address.raw, kind.as_pointer())

    def argument(self, index: int) -> Value:
        return self._value(self.builder.load(self.builder.gep(self._arguments, [_INTEGER(index)])))

    def integer(self, address: Value) -> Value:
        """The 64-bit integer at an address that is itself given as an integer."""
        return self._value(self.builder.load(self.builder.inttoptr(address.raw, _INTEGER.as_pointer())))

    def address(self, integer: Value) -> Value:
        return self._value(self.builder.inttoptr(integer.raw, _FLOAT.as_pointer()))

    def take_ticket(self, index: int) -> Value:
        """Add 1 to an argument, and return what it was. No two threads get the same number."""
        place = self.builder.gep(self._arguments, [_INTEGER(index)])
        return self._value(self.builder.atomic_rmw("add", place, _INTEGER(1), "monotonic"))

    def load(self, address: Value) -> Value:
        return self._value(self.builder.load(self._pointer(address, self._vector), align=_FLOAT_BYTES))

    def broadcast(self, address: Value) -> Value:
        """One float, in every lane."""
        blank = self._vector(ir.Undefined)
        first = self.builder.insert_element(blank, self.builder.load(self._pointer(address, _FLOAT)), _INTEGER(0))
        return self._value(self.builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), self.lanes)(None)))

    def prefetch(self, address: Value) -> None:
        """Any address will do."""
        word, pointer = ir.IntType(32), self._pointer(address, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        for_reading, into_all_caches, as_data = word(0), word(3), word(1)
        function = self.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        self.builder.call(function, [pointer, for_reading, into_all_caches, as_data])

    def store(self, address: Value, vector: Value) -> None:
        self.builder.store(vector.raw, self._pointer(address, self._vector), align=_FLOAT_BYTES)

    def where(self, condition: Value, yes: Value, no: Value | float) -> Value:
        return self._value(self.builder.select(condition.raw, yes.raw, yes.operand(no)))

    def minimum(self, first: Value, second: Value | float) -> Value:
        return self.where(first < second, first, second)

    def _intrinsic(self, name: str, *arguments: Any) -> Value:
        kind = ir.FunctionType(self._vector, [argument.type for argument in arguments])
        return self._value(self.builder.call(self.module.declare_intrinsic(name, fnty=kind), arguments))

    def root(self, vector: Value) -> Value:
        return self._intrinsic(f"llvm.sqrt.v{self.lanes}f32", vector.raw)

    def pair(self, first: Value, second: Value) -> Value:
        """Each rounded to bfloat16, and the two side by side in the room of one float."""
        builder, words = self.builder, ir.VectorType(ir.IntType(32), self.lanes)
        low, high = (builder.add(builder.bitcast(value.raw, words), words(0x8000)) for value in (first, second))
        both = builder.or_(builder.lshr(low, words(16)), builder.and_(high, words(-0x10000)))
        return self._value(builder.bitcast(both, self._vector))

    def add_pairs(self, total: Value, first: Value, second: Value) -> Value:
        """`total` plus both products of two `pair`s. It needs AVX-512 bfloat16."""
        halves = ir.VectorType(_BFLOAT16, 2 * self.lanes)
        factors = (self.builder.bitcast(value.raw, halves) for value in (first, second))
        return self._intrinsic(f"llvm.x86.avx512bf16.dpbf16ps.{32 * self.lanes}", total.raw, *factors)

    def transposed(self, square: list[Value]) -> list[Value]:
        """As many vectors as there are lanes. Interleaving the halves, again and again, swaps rows and lanes."""
        half, order = self.lanes // 2, ir.VectorType(ir.IntType(32), self.lanes)
        masks = [order([start + i // 2 + i % 2 * self.lanes for i in range(self.lanes)]) for start in (0, half)]
        rows = [vector.raw for vector in square]
        for _ in range(half.bit_length()):
            rows = [self.builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
        return list(map(self._value, rows))

    def fold(
        self, starts: list[float], step: Callable[[Value, list[Value]], Iterable[Value]], length: Value | int
    ) -> list[Value]:
        """Vectors that stay in registers through a loop. `step` gives the next ones, from the index and the last."""
        entry = self.builder.block
        for index in self.range(length):
            held = [self.builder.phi(self._vector) for _ in starts]
            results = list(step(index, list(map(self._value, held))))
            for vector, start, result in zip(held, starts, results, strict=True):
                vector.add_incoming(self._vector(start), entry)
                vector.add_incoming(result.raw, self.builder.block)
        return results

    def sums(self, count: int, terms: Callable[[Value], Iterable[Value]], length: Value | int) -> list[Value]:
        """`count` vectors, each summed over `terms(0)` to `terms(length - 1)`."""
        return self.fold([0.0] * count, lambda index, totals: map(Value.__add__, totals, terms(index)), length)

    def range(self, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A loop from 0. It runs at least once."""
        return self._loop(self._value(_INTEGER(0)), lambda index: index + step, stop)

    def overlapping_range(self, stop: Value | int, step: int) -> Iterator[Value]:
        """A loop over whole steps. The last overlaps the one before it, where `stop` is no multiple of them."""
        for index in self.range(stop, step):
            yield self.minimum(index, stop - step)

    def shared_range(self, stop: Value, counter: int) -> Iterator[Value]:
        """A loop whose rounds go to whichever thread is free. The argument `counter` starts at 0."""
        first = self.take_ticket(counter)
        with self.builder.if_then((first < stop).raw):
            yield from self._loop(first, lambda _: self.take_ticket(counter), stop)

    def _loop(self, first: Value, advance: Callable[[Value], Value], stop: Value | int) -> Iterator[Value]:
        builder = self.builder
        entry, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(_INTEGER)
        index.add_incoming(first.raw, entry)
        yield self._value(index)
        following = advance(self._value(index))
        index.add_incoming(following.raw, builder.block)
        builder.cbranch((following < stop).raw, body, after)
        builder.position_at_end(after)


def compile_kernel(record: Callable[[Code], object], processor: Processor) -> Any:
    """A ctypes function of the address of its arguments. Other Python threads run while it does."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    code = Code(processor.lanes)
    record(code)
    code.builder.ret_void()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(processor.name, processor.features, opt=2, jit=True)
    module = binding.parse_assembly(str(code.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    kernel: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("kernel"))
    kernel.engine = engine  # it owns the machine code
    return kernel


@cache
def _openmp() -> Any:
    """The call that starts PyTorch's own threads. They spin between its operators, and would slow any others."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def run_on_threads(kernel: Any, arguments: Sequence[int], threads: int) -> None:
    """Up to that many threads each run all of the kernel, on one shared copy of the arguments."""
    shared = (ctypes.c_int64 * len(arguments))(*arguments)
    if start_threads := _openmp():
        start_threads(kernel, shared, threads, 0)
        return
    others = [_helpers().submit(kernel, shared) for _ in range(threads - 1)]  # on Windows
    try:
        kernel(shared)
    finally:  # even after Ctrl-C, the memory must outlive the threads that write to it
        wait(others)
