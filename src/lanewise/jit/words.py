"""Records of 64-bit words, which native code reads and writes by name."""

from __future__ import annotations

from typing import ClassVar, Self

from lanewise.core.dtypes import INT64, DType
from lanewise.jit.values import Code, Number, Register


class Word:
    def __init__(self, dtype: DType = INT64) -> None:
        self._dtype = dtype

    def __set_name__(self, owner: type[Words], name: str) -> None:
        self.offset = owner.nbytes
        owner.offsets, owner.nbytes = owner.offsets | {name: owner.nbytes}, owner.nbytes + 8

    def __get__(self, record: Words, _owner: type) -> Register:
        return (record.address + self.offset).load(self._dtype)

    def __set__(self, record: Words, value: Number) -> None:
        (record.address + self.offset).store(record.address.code.value(value, self._dtype))


class Words:
    nbytes: ClassVar[int] = 0
    offsets: ClassVar[dict[str, int]] = {}

    def __init__(self, address: Register) -> None:
        self.address = address

    @classmethod
    def on_stack(cls, code: Code) -> Self:
        return cls(code.stack(cls.nbytes)).cleared()

    def cleared(self) -> Self:
        for offset in self.offsets.values():
            (self.address + offset).store(0)
        return self

    def place_of(self, name: str) -> Register:
        return self.address + self.offsets[name]

    @property
    def tail(self) -> Register:
        """What follows its words."""
        return self.address + self.nbytes
