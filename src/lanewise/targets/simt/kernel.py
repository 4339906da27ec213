"""Builds one launch: source that holds only structure, and the arguments that hold the rest."""

from __future__ import annotations

from string import Template
from typing import NamedTuple

from lanewise.core.device import DEVICE_ALIGNMENT
from lanewise.core.sizes import larger
from lanewise.ir.expr import Buffer, Scalar

THREADS = 256
WARP = 32
VECTOR_BYTES = DEVICE_ALIGNMENT
SHARED_BYTES = 32 << 10  # the most that any kernel asks for
NARROW_LIMIT = 1 << 31  # counts and offsets below this are computed in 32 bits

#: A word that is 0 until a kernel meets a bad index.
FAULT = Buffer()

_FRAME = """\
typedef u$bits uidx;
typedef i$bits sidx;
enum { THREADS = $threads };

// Division by multiplying and shifting. It holds for any n that fits sidx.
typedef struct { uidx value, magic, shift; } Divisor;
FUNCTION uidx divide(uidx n, Divisor by) { return (MUL_HI(n, by.magic) + n) >> by.shift; }

typedef struct {
$fields
} Args;
$helpers
KERNEL(THREADS) $name($parameters) {
const u32 thread = THREAD_ID;
const uidx block = (uidx)args.first_block + BLOCK_ID;
$pointers
$body
}
"""


class GridLaunch(NamedTuple):
    """The kernel takes each pointer's buffer, and then a struct that `script` lays out."""

    strategy: str
    name: str
    source: str
    blocks: int
    threads: int
    pointers: tuple[tuple[Buffer, int], ...]
    scalars: tuple[Scalar, ...]
    constants: tuple[tuple[str, int], ...]  # each with its C type
    index_bits: int


class KernelSource:
    """Each method declares an argument, once for each name, and returns the C that reads it."""

    def __init__(self, name: str, threads: int = THREADS) -> None:
        self.name, self.threads = name, threads
        self.helpers: list[str] = []  # definitions that come before the kernel
        self.routines: list[str] = []  # likewise, but each may be listed many times
        self._pointers: dict[str, tuple[str, Buffer, int]] = {}
        self._scalars: dict[Scalar, str] = {}
        self._constants: dict[str, tuple[str, int]] = {}
        self._largest = 0

    def pointer(self, name: str, buffer: Buffer | None, ctype: str = "u8", offset: int = 0) -> str:
        assert buffer is not None
        self._pointers[name] = ctype, buffer, offset
        return name

    def scalar(self, scalar: Scalar) -> str:
        return "args." + self._scalars.setdefault(scalar, f"scalar{len(self._scalars)}")

    def constant(self, name: str, ctype: str, value: int) -> str:
        """`ctype` is i64, or else uidx, sidx or Divisor, which are as narrow as they can be."""
        if ctype != "i64":
            self.reaches(abs(value))
        self._constants[name] = ctype, value
        return f"args.{name}"

    def counts(self, **values: int) -> None:
        for name, value in values.items():
            self.constant(name, "uidx", value)

    def reaches(self, value: int) -> None:
        """Note a count or an offset that the kernel will compute."""
        self._largest = larger(self._largest, value)

    def launch(self, strategy: str, blocks: int, body: str) -> GridLaunch:
        self.reaches(blocks * self.threads)
        bits = 32 if self._largest < NARROW_LIMIT else 64
        constants = sorted(self._constants.items(), key=lambda item: item[1][0] != "i64")
        fields = [
            "u64 first_block;",
            *(f"i64 {name}_offset;" for name in self._pointers),
            *(f"u64 {name};" for name in self._scalars.values()),
            *(f"{ctype} {name};" for name, (ctype, _) in constants),
        ]
        parameters = [*(f"GLOBAL u8 *{name}_base" for name in self._pointers), "const Args args"]
        pointers = [
            f"GLOBAL {ctype} *const {name} = (GLOBAL {ctype} *)({name}_base + args.{name}_offset);"
            for name, (ctype, _, _) in self._pointers.items()
        ]
        source = fill(
            _FRAME,
            bits=bits,
            threads=self.threads,
            fields=fields,
            helpers=[*dict.fromkeys(self.routines), *self.helpers],
            name=self.name,
            parameters=", ".join(parameters),
            pointers=pointers,
            body=body,
        )
        return GridLaunch(
            strategy,
            self.name,
            _indented(source),
            blocks,
            self.threads,
            tuple((buffer, offset) for _, buffer, offset in self._pointers.values()),
            tuple(self._scalars),
            tuple(constant for _, constant in constants),
            bits,
        )


def reporting(kernel: KernelSource) -> str:
    """The statement that reports a fault if the variable `bad` is set."""
    return f"if (bad) *{kernel.pointer('fault', FAULT, 'u32')} = 1;"


def fill(template: str, **parts: object) -> str:
    """Put text, numbers or lists of lines in place of each `$name`."""
    return Template(template).substitute(
        {name: "\n".join(part) if isinstance(part, list) else part for name, part in parts.items()}
    )


def unrolled(variable: str, count: int | str, body: list[str]) -> list[str]:
    header = f"UNROLL for (int {variable} = 0; {variable} < {count}; {variable}++) {{"
    return [header, *body, "}"]


def _indented(source: str) -> str:
    lines, depth = [], 0
    for line in filter(None, map(str.strip, source.splitlines())):
        level = depth - 1 if line.startswith("}") else depth
        lines.append("    " * level + line)
        depth += line.count("{") - line.count("}")
    return "\n".join(lines) + "\n"
