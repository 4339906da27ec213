"""Builds LLVM functions as text, with Python's `with` for their loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

from lanewise.core.dtypes import BOOL, INT8, INT64, SIGNED, DType
from lanewise.jit.host import Host
from lanewise.jit.values import Code, Instruction, Number, Register, listed, type_name

Case = TypeVar("Case", bound=int)
#: What a branch may say of its first way.
LIKELY, UNLIKELY = (
    f', !prof !{{{{!"branch_weights", {weights}}}}}'
    for weights in ("i32 4096, i32 1", "i32 1, i32 4096")
)


class Module:
    def __init__(self, host: Host, is_optimised: bool = False) -> None:
        """Kernels are written as they should run. Code that follows a user's needs optimising."""
        self.host, self.is_optimised = host, is_optimised
        self.functions: dict[str, Procedure] = {}
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*map(str, self.functions.values()), *declared, ""])

    @property
    def imports(self) -> list[str]:
        foreign = (name for name, text in self.declarations.items() if "= private" not in text)
        return [
            name for name in foreign if not (name in self.functions or name.startswith("llvm."))
        ]


class Variable:
    """A value that loops and branches may change. LLVM moves it into a register."""

    def __init__(self, initial: Register) -> None:
        self._code, self._dtype, self.lanes = initial.code, initial.dtype, initial.lanes
        # LLVM takes a vector of bits apart where it crosses a branch, but not one of bytes.
        self._held = INT8 if initial.dtype is BOOL else initial.dtype
        self._slot = self._code.allocated(f"alloca {type_name(self._held, self.lanes)}")
        self.value = initial

    @property
    def value(self) -> Register:
        form = "load {type}, {0}, align 1"
        held = self._code.compute("get", self._held, self.lanes, form, self._slot)
        return held < 0 if self._dtype is BOOL else held

    @value.setter
    def value(self, new: Number) -> None:
        value = self._code.value(new, self._dtype).spread(self.lanes)
        held = -value.convert(INT8) if self._dtype is BOOL else value
        self._code.add(Instruction("set", "store {1}, {0}, align 1", (self._slot, held)))


class Flag:
    """Whether any lane of any mask was true. Masks stay `size` bytes wide, as comparisons of that
    width leave them, and need no packing."""

    def __init__(self, code: Procedure, lanes: int, size: int) -> None:
        self._true = code.value(-1, SIGNED[size])
        self._seen = Variable(code.value(0, SIGNED[size]).spread(lanes))

    def note(self, mask: Register) -> None:
        self._seen.value |= mask.select(self._true, 0)

    @property
    def is_set(self) -> Register:
        return (self._seen.value < 0).any()


class Procedure(Code):
    def __init__(self, module: Module, name: str, result: DType, *parameters: DType) -> None:
        super().__init__(module.declarations)
        self.module, self.host = module, module.host
        self.arguments = [Register(self, dtype, 1, f"%a{i}") for i, dtype in enumerate(parameters)]
        self._name, self._result = name, result
        module.functions[name] = self

    def __str__(self) -> str:
        signature = f"{type_name(self._result)} @{self._name}({listed(self.arguments)})"
        body = "\n".join(map(str, (*self._frame, *self._prologue, *self._lines)))
        return f'define {signature} nounwind "no-builtins" {{\n{body}\n  unreachable\n}}'

    def variable(self, initial: Number, dtype: DType = INT64) -> Variable:
        return Variable(self.value(initial, dtype))

    def scalar(self, number: int, dtype: DType) -> Register:
        """The value that each call supplies for a scalar of an expression."""
        raise NotImplementedError

    def label(self) -> str:
        return self._fresh("b")

    def open(self, label: str) -> None:
        """The block before it must have ended."""
        self.add(Instruction("label", f"{label}:", detail=label))

    def go_to(self, label: str) -> None:
        self.add(Instruction("br", f"br label %{label}", detail=(label,)))

    def branch(self, condition: Register, taken: str, other: str, hint: str = "") -> None:
        form = f"br {{0}}, label %{taken}, label %{other}{hint}"
        self.add(Instruction("br", form, (condition,), detail=(taken, other)))

    def start(self, label: str) -> None:
        """The block before it runs on into it."""
        self.go_to(label)
        self.open(label)

    def jump(self, label: str, unless: Register | None = None, hint: str = "") -> None:
        onward = self.label()
        if unless is None:
            self.go_to(label)
        else:
            self.branch(unless, onward, label, hint)
        self.open(onward)

    def give(self, result: Number) -> None:
        """Return from the function."""
        self.emit(f"ret {self.value(result, self._result)}")
        self.open(self.label())

    def give_if(self, condition: Register, result: Number) -> None:
        with self.when(condition):
            self.give(result)

    @contextmanager
    def when(self, condition: Register, rarely: bool = False) -> Iterator[Callable[[], None]]:
        """Yields `otherwise`, whose call starts the other branch."""
        labels = [self.label()]
        self.jump(labels[0], unless=condition, hint=UNLIKELY if rarely else "")

        def otherwise() -> None:
            labels.append(self.label())
            self.jump(labels[1])
            self.start(labels[0])

        yield otherwise
        self.start(labels[-1])

    @contextmanager
    def cases(self) -> Iterator[Callable[[Register], AbstractContextManager[None]]]:
        """Yields `case`. A `with case(condition):` that runs then skips the rest of this block."""
        end = self.label()

        @contextmanager
        def case(condition: Register) -> Iterator[None]:
            with self.when(condition):
                yield
                self.jump(end)

        yield case
        self.start(end)

    def switch(self, selector: Register, numbers: Sequence[Case]) -> Iterator[Case]:
        """The body of a `for` over this is emitted once for each number, and runs for that one."""
        end, labels = self.label(), [self.label() for _ in numbers]
        table = " ".join(f"i64 {n:d}, label %{at}" for n, at in zip(numbers, labels, strict=True))
        self.emit(f"switch {selector}, label %{end} [{table}]")
        for number, label in zip(numbers, labels, strict=True):
            self.open(label)
            yield number
            self.go_to(end)
        self.open(end)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Register], None]]:
        """Repeats for ever. Yields `go_on_if`, which leaves the loop on a false value."""
        top, end = self.label(), self.label()
        self.start(top)
        yield lambda condition: self.jump(end, unless=condition)
        self.jump(top)
        self.start(end)

    @contextmanager
    def range(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Register]:
        with self.when(self.value(start) < stop), self.steps(start, stop, step) as index:
            yield index

    @contextmanager
    def steps(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Register]:
        """A `range` that runs at least once."""
        counter = self.variable(start)
        with self.loop() as go_on_if:
            index = counter.value
            yield index
            counter.value = following = index + step
            go_on_if(following < stop)

    def copy_words(self, target: Register, source: Register, count: Register) -> None:
        with self.range(0, count) as number:
            (target + number * 8).store((source + number * 8).load())

    def with_overflow(
        self, operation: str, left: Register, right: Register
    ) -> tuple[Register, Register]:
        """The add, sub or mul of int64s with as many lanes, and whether it overflowed."""
        name = f"llvm.s{operation}.with.overflow.{left.suffix}"
        pair = self._pair(left.lanes, self._call(name, _pair_type(left.lanes), (left, right)))
        return pair[0], pair[1]

    def _pair(self, lanes: int, text: str) -> list[Register]:
        """An instruction that gives an int64 and a flag."""
        self.emit(f"{(pair := self._fresh('%v'))} = {text}")
        parts = [self.register(dtype, lanes) for dtype in (INT64, BOOL)]
        for at, part in enumerate(parts):
            self.emit(f"{part.name} = extractvalue {_pair_type(lanes)} {pair}, {at}")
        return parts

    def atomic(self, operation: str, address: Register, operand: Number) -> Register:
        """Change a shared word, and return what it held."""
        form = f"atomicrmw {operation} {{0}}, {{1}} seq_cst"
        return self.compute("atomicrmw", INT64, 1, form, address, self.value(operand))

    def replace_if(self, address: Register, expected: int, new: int) -> Register:
        """Change a shared word if it holds `expected`, and say whether it did."""
        return self._pair(1, f"cmpxchg {address}, i64 {expected}, i64 {new} seq_cst seq_cst")[1]

    def peek(self, address: Register) -> Register:
        """Read a word that other threads change."""
        return self.compute("peek", INT64, 1, "load atomic i64, {0} acquire, align 8", address)


def _pair_type(lanes: int) -> str:
    return f"{{{type_name(INT64, lanes)}, {type_name(BOOL, lanes)}}}"


class Subroutine:
    """A function that is emitted into a module when that first needs it.

    `emit` writes its body, given the Procedure and then each argument.
    """

    def __init__(self, signature: Sequence[DType], emit: Callable[..., None]) -> None:
        self.name, self._signature, self._emit = emit.__name__.lstrip("_"), signature, emit

    def add_to(self, module: Module) -> str:
        """Gives its name there."""
        if self.name not in module.functions:
            f = Procedure(module, self.name, *self._signature)
            self._emit(f, *f.arguments)
        return self.name

    def address(self, f: Procedure) -> Register:
        return f.symbol(self.add_to(f.module))

    def __call__(self, f: Procedure, *args: Number) -> Register:
        return f.call(self.add_to(f.module), self._signature[0], *args)


def subroutine(*parameters: DType, gives: DType) -> Callable[[Callable[..., None]], Subroutine]:
    return partial(Subroutine, (gives, *parameters))
