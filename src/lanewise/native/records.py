"""What the native path of a call reads. It stands apart so that filling it in loads nothing."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from enum import IntEnum, auto
from typing import Any, NamedTuple

from lanewise.core.device import Location

MOST_ENTRIES = 1280  # in one cache, which must then drop its oldest
KEPT_ENTRIES = 1024  # the newest, which stay
#: The state of a generator of random numbers. Threads may race for it.
DICE = ctypes.c_int64()
#: A run has a *slot* for a word of the target's own, its scratch, each argument and each scalar.
OWN_SLOT, SCRATCH_SLOT, FIRST_ARGUMENT_SLOT = range(3)
# What a kernel returns. The last two skip the launch's other chunks, and FAULT later launches too.
DONE, FOUND, FAULT = 0, 1, 2

#: By type, the function that describes an array. See Note [Signatures].
DESCRIBERS: dict[type, Callable[[Any], object]] = {}
#: By type, the dtype of a NumPy scalar that can be read in place.
SCALAR_DTYPES: dict[type, object] = {}
#: While this holds a function, every call takes its cold path, which hands the call to that.
INTERCEPTOR: ContextVar[Callable[..., object] | None] = ContextVar(
    "lanewise_interceptor", default=None
)


Question = tuple[Callable[..., object], object]  # a function, and the very object that it must give


class Exchange(NamedTuple):
    """How a library's plain CPU tensor is read with no Python. Any other goes to its describer."""

    reader: bytes  # the address of the C function that fills a DLTensor
    settings: tuple[Question, ...]  # asked once in a call, with no argument
    flags: tuple[Question, ...]  # asked of the tensor
    capacity: tuple[Callable[[Any], object], ...]  # in turn, they give the bytes of its storage
    offset: Callable[[Any], int]  # where it starts in that
    offset_is_in_bytes: bool


EXCHANGES: dict[type, Exchange] = {}


ABSENT = object()


class Watch(NamedTuple):
    """The very object that a dict holds under a name, or another owner as an attribute. With no
    name, the owner is a function that must give it."""

    owner: object
    name: str | None
    value: object  # or ABSENT


class NativeMaker(NamedTuple):
    """How one array is made."""

    numpy_dtype: object  # None if it is another library's
    allocate: Callable[..., object]  # for what the native code does not make itself
    locate: Callable[[object], Location]
    finish: Callable[[object], object] | None


class NativePlan(NamedTuple):
    """What running a plan takes, beyond its words: the results' layouts, and then a script."""

    results: tuple[NativeMaker, ...]
    scratch: NativeMaker
    scalar_count: int
    scalar_formula: bytes | None
    scalars_of: Callable[..., bytes] | None  # from the call, where the formula has no answer
    after: Callable[..., object] | None  # from the answer and the call, the final answer
    queue: Callable[[bytes, bytes], bool] | None  # off the CPU: from the script and slots, a fault
    #: Gives the address of pointers to `GOMP_parallel` and `omp_get_thread_num`, whose threads
    #: then take the place of our pool's; or 0.
    team: Callable[[], int] | None
    executable: object  # which keeps its kernels loaded


class Template(NamedTuple):
    formula: bytes  # the guards, and the plan's words
    run: Callable[..., object] | None = None  # from the words and the call, the answer
    #: Where this fails and there is no `run`, the answer is False.
    natively: NativePlan | None = None
    #: In place of a plan: from the words, the handler to enter for the call's exact key, or None.
    redirect: Callable[[bytes], Callable[..., object] | None] | None = None


class Filled(NamedTuple):
    """Native code makes these, as plain tuples."""

    template: Template
    words: bytes
    key: Hashable


class NativeCache(NamedTuple):
    entries: dict[Hashable, object]  # by exact key: a Filled, or a handler that takes the call over
    templates: dict[Hashable, tuple[Template, ...]]  # by family key
    cold: Callable[..., object]
    drop_oldest: Callable[[], None]
    last: list[object]  # holds the Filled that was used last, or None


class Action(IntEnum):
    """What a step of a script does. See Note [Scripts]."""

    # These give nothing, and fail the script unless they hold.
    IS = 0
    IS_NOT = auto()
    HAS_TYPE = auto()
    HAS_TYPE_IN = auto()  # a set
    IS_ARRAY = auto()  # its detail is from `array_code`
    # These end the script.
    GIVE = auto()
    DECLINE_IF_FALSE = auto()
    # Each of these fills the next slot.
    GLOBALS = auto()  # of the running frame
    BUILTINS = auto()
    LOOK_UP = auto()  # in a dict; ABSENT if it is not there
    MEMBER = auto()  # of a class or its bases; likewise
    ATTRIBUTE = auto()
    ITEM = auto()  # of a tuple, at the place in its detail
    FIELD = auto()  # of an iterator, at the offset in its detail; ABSENT if it is null
    EXTENT = auto()  # of an array, along the axis in its detail
    MEETS = auto()  # of two arrays: whether they share memory, or None if nothing can tell
    TUPLE = auto()
    CALL = auto()
    REMEMBERED = auto()  # a call on an object and a sequence, unless a dict has its answer for them
    TALLY = auto()  # counts down the Countdown at the address in its detail; at 0, calls a function
    LAUNCH = auto()  # a call that fails only by giving None, and after which errors are raised


#: A step's operand below this is a slot's number, and any other is an object's address.
MOST_SLOTS = 4096


class Countdown(ctypes.Structure):
    """It starts again from `start` whenever the count that it is `within` has changed."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("left", "start", "within", "last_seen"))


class NativeSite(NamedTuple):
    #: None has a tuple of versions. Each is a tuple that starts with a script's bytes.
    versions: dict[None, tuple[tuple[object, ...], ...]]
    cold: Callable[..., object]


def nothing(*_args: object) -> None:
    """The cold path of a site or a cache that is to compile no more."""
