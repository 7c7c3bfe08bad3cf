"""Values whose arithmetic writes LLVM IR.

A kernel is a Python function that runs once, on such values. Its own `if` and `for` therefore act at compile
time, while `when` and `loop` act at run time. A scalar that meets a vector is broadcast.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from hypexp.kernels.simd.compiler import processor

BITS = {"float": 32, "double": 64, "i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def floating(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """The type in an intrinsic's name."""
        scalar = f"f{BITS[self.element]}" if self.floating else self.element
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"


INDEX = Type("i64")


@dataclass
class Trace:
    """One kernel's IR so far. `real` is the element type of its arithmetic."""

    real: str
    lines: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    intrinsics: dict[str, None] = field(default_factory=dict)
    names: Iterator[int] = field(default_factory=itertools.count)

    def function(self, name: str) -> str:
        header = f"define void @{name}(ptr %arguments, i64 %chunk, i64 %worker) nounwind {{"
        return "\n".join([*self.intrinsics, header, *self.variables, *self.lines, "ret void", "}"])


_trace: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def tracing(real: str) -> Iterator[Trace]:
    token = _trace.set(Trace(real))
    try:
        yield _trace.get()
    finally:
        _trace.reset(token)


def real_type() -> str:
    return _trace.get().real


def _name() -> str:
    return f"v{next(_trace.get().names)}"


def statement(text: str) -> None:
    _trace.get().lines.append(text)


def emit(type: Type, instruction: str) -> "Value":
    value = Value(type, f"%{_name()}")
    statement(f"{value.name} = {instruction}")
    return value


class Value:
    """A number, or a vector of them. As a string it is an instruction's operand: its type and its name."""

    def __init__(self, type: Type, name: str) -> None:
        self.type, self.name = type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A traced value is not known at compile time: use `when` or `where`.")

    def __add__(self, other: "Number") -> "Value":
        return _arithmetic("fadd", "add", self, other)

    def __sub__(self, other: "Number") -> "Value":
        return _arithmetic("fsub", "sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return _arithmetic("fsub", "sub", other, self)

    def __mul__(self, other: "Number") -> "Value":
        return _arithmetic("fmul", "mul", self, other)

    def __truediv__(self, other: "Number") -> "Value":
        return _arithmetic("fdiv", "udiv", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return _arithmetic("fdiv", "udiv", other, self)

    def __neg__(self) -> "Value":
        return emit(self.type, f"fneg {self}")

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self)

    def __lt__(self, other: "Number") -> "Value":
        return _comparison("fcmp olt", "icmp slt", self, other)

    def __le__(self, other: "Number") -> "Value":
        return _comparison("fcmp ole", "icmp sle", self, other)

    def __gt__(self, other: "Number") -> "Value":
        return _comparison("fcmp ogt", "icmp sgt", self, other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def bitwise(self, instruction: str, other: "Number") -> "Value":
        return _arithmetic(instruction, instruction, self, other)

    def cast(self, instruction: str, element: str) -> "Value":
        if element == self.type.element:
            return self
        type = Type(element, self.type.lanes)
        return emit(type, f"{instruction} {self} to {type}")

    def to(self, element: str) -> "Value":
        """Convert to another floating-point precision."""
        return self.cast("fpext" if element == "double" else "fptrunc", element)

    def broadcast(self, lanes: int) -> "Value":
        if self.type.lanes == lanes:
            return self
        type = Type(self.type.element, lanes)
        first = emit(type, f"insertelement {type} poison, {self}, i32 0")
        return emit(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes of this vector followed by `other`."""
        second = f"{self.type} poison" if other is None else other
        type, order = Type(self.type.element, len(lanes)), integers(lanes)
        if len(lanes) == 1:
            return emit(type, f"extractelement {self}, i32 {lanes[0]}")
        return emit(type, f"shufflevector {self}, {second}, {order}")


Number = Value | float
CHUNK, WORKER = Value(INDEX, "%chunk"), Value(INDEX, "%worker")


def constant(type: Type, number: float) -> Value:
    text = str(number)
    if type.floating:
        # LLVM reads both precisions as a double's bits, which must then be exact.
        rounded = struct.unpack("f", struct.pack("f", number))[0] if type.element == "float" else number
        text = "0x" + struct.pack(">d", rounded).hex()
    return Value(type, text if type.lanes == 1 else f"splat ({type.element} {text})")


def zeros(lanes: int, element: str | None = None) -> Value:
    return constant(Type(element or real_type(), lanes), 0)


def integers(numbers: Sequence[int]) -> Value:
    return Value(Type("i32", len(numbers)), f"<{', '.join(f'i32 {number}' for number in numbers)}>")


def alike(*numbers: Number, lanes: int = 1) -> list[Value]:
    """Return the numbers as values of one type, of at least these `lanes`."""
    types = [number.type for number in numbers if isinstance(number, Value)]
    type = Type(types[0].element if types else real_type(), max([lanes, *(type.lanes for type in types)]))
    return [
        number.broadcast(type.lanes) if isinstance(number, Value) else constant(type, number)
        for number in numbers
    ]


def _arithmetic(floating: str, integer: str, left: Number, right: Number) -> Value:
    if not isinstance(right, Value | float | int):
        return NotImplemented
    left, right = alike(left, right)
    # Only fused multiply-adds are allowed: reordering would undo the forms that avoid cancellation.
    return emit(
        left.type, f"{f'{floating} contract' if left.type.floating else integer} {left}, {right.name}"
    )


def _comparison(floating: str, integer: str, left: Number, right: Number) -> Value:
    left, right = alike(left, right)
    instruction = floating if left.type.floating else integer
    return emit(Type("i1", left.type.lanes), f"{instruction} {left}, {right.name}")


def where(condition: Value, chosen: Number, otherwise: Number) -> Value:
    chosen, otherwise = alike(chosen, otherwise, lanes=condition.type.lanes)
    return emit(chosen.type, f"select {condition}, {chosen}, {otherwise}")


def _call(result: Type | None, name: str, *arguments: Value) -> Value:
    parameters = ", ".join(str(argument.type) for argument in arguments)
    _trace.get().intrinsics[f"declare {result or 'void'} @llvm.{name}({parameters})"] = None
    call = f"call {result or 'void'} @llvm.{name}({', '.join(map(str, arguments))})"
    if result is not None:
        return emit(result, call)
    statement(call)
    return arguments[0]


def intrinsic(name: str, *numbers: Number) -> Value:
    """Return one of LLVM's elementwise functions."""
    values = alike(*numbers)
    return _call(values[0].type, f"{name}.{values[0].type.suffix}", *values)


def in_every_lane(condition: Value) -> Value:
    """Return whether a condition holds in all of its lanes."""
    if condition.type.lanes == 1:
        return condition
    return _call(Type("i1"), f"vector.reduce.and.{condition.type.suffix}", condition)


def in_any_lane(condition: Value) -> Value:
    """Return whether a condition holds in at least one of its lanes."""
    return _call(Type("i1"), f"vector.reduce.or.{condition.type.suffix}", condition)


class Pointer:
    """An address of elements of one type. `pointer[i]` is one of them; `load` takes several."""

    def __init__(self, element: str, address: Value) -> None:
        self.element, self.address = element, address
        self._alignment = constant(Type("i32"), BITS[element] // 8)

    def __add__(self, offset: Value | int) -> "Pointer":
        """Offset the address. A vector of offsets gives a vector of addresses, which `load` gathers."""
        offset = offset if isinstance(offset, Value) else constant(INDEX, offset)
        type = Type("ptr", offset.type.lanes)
        return Pointer(self.element, emit(type, f"getelementptr {self.element}, {self.address}, {offset}"))

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load(1)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        (self + index).store(value.to(self.element))

    def load(self, lanes: int, mask: Value | None = None) -> Value:
        """Read a vector. Lanes outside the `mask` read as 0, and their memory is not touched."""
        type = Type(self.element, lanes)
        if mask is None:
            return emit(type, f"load {type}, {self.address}, align {self._alignment.name}")
        scattered = self.address.type.lanes > 1
        name = f"gather.{type.suffix}.v{lanes}p0" if scattered else f"load.{type.suffix}.p0"
        return _call(type, f"masked.{name}", self.address, self._alignment, mask, constant(type, 0))

    def prefetch(self) -> None:
        """Start to bring this cache line near. Any address will do."""
        for_reading, second_level, data = (constant(Type("i32"), option) for option in (0, 2, 1))
        _call(None, "prefetch.p0", self.address, for_reading, second_level, data)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            statement(f"store {value}, {self.address}, align {self._alignment.name}")
        else:
            _call(None, f"masked.store.{value.type.suffix}.p0", value, self.address, self._alignment, mask)


class Bfloat16Pointer(Pointer):
    """An address of bfloat16 numbers, which are read as float32 and rounded when they are written."""

    def __init__(self, address: Value) -> None:
        super().__init__("i16", address)

    def __add__(self, offset: Value | int) -> "Bfloat16Pointer":
        return Bfloat16Pointer(super().__add__(offset).address)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        (self + index).store(value)

    def load(self, lanes: int, mask: Value | None = None) -> Value:
        return super().load(lanes, mask).cast("zext", "i32").bitwise("shl", 16).cast("bitcast", "float")

    def store(self, value: Value, mask: Value | None = None) -> None:
        if "+avx512bf16" in processor().features:
            super().store(value.cast("fptrunc", "bfloat").cast("bitcast", "i16"), mask)
            return
        bits = value.cast("bitcast", "i32")
        # A tie goes to the even neighbour, as in PyTorch.
        rounded = bits + 0x7FFF + bits.bitwise("lshr", 16).bitwise("and", 1)
        super().store(rounded.bitwise("lshr", 16).cast("trunc", "i16"), mask)


class Variable:
    """A value that a loop or a branch can change. The compiler keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self._type, self._slot = start.type, f"%{_name()}"
        _trace.get().variables.append(f"{self._slot} = alloca {start.type}")
        self.set(start)

    def get(self) -> Value:
        return emit(self._type, f"load {self._type}, ptr {self._slot}")

    def set(self, value: Value) -> None:
        statement(f"store {value}, ptr {self._slot}")

    def add(self, value: Number) -> None:
        self.set(self.get() + value)


@contextmanager
def when(condition: Value, then_go_to: str | None = None) -> Iterator[None]:
    body, after = _name(), _name()
    statement(f"br {condition}, label %{body}, label %{after}\n{body}:")
    yield
    statement(f"br label %{then_go_to or after}\n{after}:")


def either(
    condition: Value, chosen: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Return the results of one of two functions. Unlike `where`, this runs only that one."""
    after = _name()
    with when(condition, then_go_to=after):
        results = [Variable(value) for value in chosen()]
    for result, value in zip(results, otherwise(), strict=True):
        result.set(value)
    statement(f"br label %{after}\n{after}:")
    return [result.get() for result in results]


def loop(stop: Value, start: Value | int = 0, step: int = 1) -> Iterator[Value]:
    """Yield a run-time `range`. The body of the `for` is traced once."""
    counter, head = Variable(alike(start, stop)[0]), _name()
    statement(f"br label %{head}\n{head}:")
    index = counter.get()
    with when(index < stop, then_go_to=head):
        yield index
        counter.add(step)
