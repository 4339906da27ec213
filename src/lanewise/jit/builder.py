"""Builds LLVM functions as text, with Python's `with` for their loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

from lanewise.core.dtypes import BOOL, INT8, INT64, SIGNED, DType
from lanewise.jit.host import Host
from lanewise.jit.values import POINTER, Code, Number, Register, listed, type_name

Case = TypeVar("Case", bound=int)
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 4096}'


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
        self._dtype, self._lanes = initial.dtype, initial.lanes
        # LLVM takes a vector of bits apart where it crosses a branch, but not one of bytes.
        self._held = INT8 if initial.dtype is BOOL else initial.dtype
        with initial.code.prologue():
            self._slot = initial.code.compute(
                POINTER, 1, f"alloca {type_name(self._held, self._lanes)}"
            )
        self.value = initial

    @property
    def value(self) -> Register:
        held = self._slot.load(self._held, self._lanes)
        return held < 0 if self._dtype is BOOL else held

    @value.setter
    def value(self, new: Number) -> None:
        value = self._slot.code.value(new, self._dtype).spread(self._lanes)
        self._slot.store(-value.convert(INT8) if self._dtype is BOOL else value)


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
        body = "\n".join([*self._prologue, *self._lines])
        return f'define {signature} nounwind "no-builtins" {{\n{body}\n  unreachable\n}}'

    def variable(self, initial: Number, dtype: DType = INT64) -> Variable:
        return Variable(self.value(initial, dtype))

    def scalar(self, number: int, dtype: DType) -> Register:
        """The value that each call supplies for a scalar of an expression."""
        raise NotImplementedError

    def _start(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self._lines.append(f"{label}:")

    def _jump(self, label: str, unless: Register | None = None, hint: str = "") -> None:
        onward = self._fresh("b")
        ways = f"{unless}, label %{onward}, " if unless is not None else ""
        self.emit(f"br {ways}label %{label}{hint}")
        self._lines.append(f"{onward}:")

    def give(self, result: Number) -> None:
        """Return from the function."""
        self.emit(f"ret {self.value(result, self._result)}")
        self._lines.append(f"{self._fresh('b')}:")

    def give_if(self, condition: Register, result: Number) -> None:
        with self.when(condition):
            self.give(result)

    @contextmanager
    def when(self, condition: Register, rarely: bool = False) -> Iterator[Callable[[], None]]:
        """Yields `otherwise`, whose call starts the other branch."""
        labels = [self._fresh("b")]
        self._jump(labels[0], unless=condition, hint=_UNLIKELY if rarely else "")

        def otherwise() -> None:
            labels.append(self._fresh("b"))
            self._jump(labels[1])
            self._start(labels[0])

        yield otherwise
        self._start(labels[-1])

    @contextmanager
    def cases(self) -> Iterator[Callable[[Register], AbstractContextManager[None]]]:
        """Yields `case`. A `with case(condition):` that runs then skips the rest of this block."""
        end = self._fresh("b")

        @contextmanager
        def case(condition: Register) -> Iterator[None]:
            with self.when(condition):
                yield
                self._jump(end)

        yield case
        self._start(end)

    def switch(self, selector: Register, numbers: Sequence[Case]) -> Iterator[Case]:
        """The body of a `for` over this is emitted once for each number, and runs for that one."""
        end, labels = self._fresh("b"), [self._fresh("b") for _ in numbers]
        table = " ".join(f"i64 {n:d}, label %{at}" for n, at in zip(numbers, labels, strict=True))
        self.emit(f"switch {selector}, label %{end} [{table}]")
        for number, label in zip(numbers, labels, strict=True):
            self._lines.append(f"{label}:")
            yield number
            self.emit(f"br label %{end}")
        self._lines.append(f"{end}:")

    @contextmanager
    def loop(self) -> Iterator[Callable[[Register], None]]:
        """Repeats for ever. Yields `go_on_if`, which leaves the loop on a false value."""
        top, end = self._fresh("b"), self._fresh("b")
        self._start(top)
        yield lambda condition: self._jump(end, unless=condition)
        self._jump(top)
        self._start(end)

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
        """The add, sub or mul of two int64s, and whether it overflowed."""
        pair, name = self._fresh("%v"), f"llvm.s{operation}.with.overflow.i64"
        self.emit(f"{pair} = {self._call(name, '{i64, i1}', (left, right))}")
        return (
            self.compute(INT64, 1, f"extractvalue {{i64, i1}} {pair}, 0"),
            self.compute(BOOL, 1, f"extractvalue {{i64, i1}} {pair}, 1"),
        )

    def atomic(self, operation: str, address: Register, operand: Number) -> Register:
        """Change a shared word, and return what it held."""
        text = f"atomicrmw {operation} {address}, {self.value(operand)} seq_cst"
        return self.compute(INT64, 1, text)

    def replace_if(self, address: Register, expected: int, new: int) -> Register:
        """Change a shared word if it holds `expected`, and say whether it did."""
        pair = self._fresh("%v")
        self.emit(f"{pair} = cmpxchg {address}, i64 {expected}, i64 {new} seq_cst seq_cst")
        return self.compute(BOOL, 1, f"extractvalue {{i64, i1}} {pair}, 1")

    def peek(self, address: Register) -> Register:
        """Read a word that other threads change."""
        return self.compute(INT64, 1, f"load atomic i64, {address} acquire, align 8")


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
