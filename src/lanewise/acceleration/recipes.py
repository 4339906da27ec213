"""One call of NumPy's, as ops: whether ours would do just the same, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, final

import numpy as np

from lanewise.acceleration.inertness import MOST_ITEMS
from lanewise.acceleration.regions import Form, bytes_of, dense_like
from lanewise.acceleration.trials import Tiny, TrialResult, tried
from lanewise.core.device import CPU
from lanewise.core.dtypes import BFLOAT16, DTYPES, NumpyDtype, as_dtype
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import ARGUMENT, ref
from lanewise.graph.stand_ins import FloatsNeeded, NumberStandIn, Recording, StandIn
from lanewise.graph.trees import Args, Options
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.system import host_memory
from lanewise.translation.table import TABLE, Cost, NoTranslation, named

SCALARS_TAKEN = frozenset(each.numpy.type for each in DTYPES if each is not BFLOAT16)
#: Their dtypes equal others, as that of `long long` equals that of `long`, and so make no keys.
_TWINS = frozenset(np.dtype(code).type for code in "ilqILQ") - SCALARS_TAKEN
_DTYPE_CLASSES = frozenset(type(np.dtype(each)) for each in SCALARS_TAKEN)
_CONSTANTS = frozenset([bool, int, str, type(None), type(...), type])
RESHAPES = named("reshape")
_TRIAL_EXTENTS = 3, 8
_MOST_AXES = 8
_MOST_KEPT = 4096

Callee = Callable[..., object]
#: An array or a float among a call's arguments.
Leaf: TypeAlias = "host_memory.Array | np.generic | float | Deferred"
Kept = TypeVar("Kept")
Declared = TypeVar("Declared", bound=Callee)


class OwnStep(NamedTuple):
    """A step that has no counterpart in NumPy to try."""

    title: str  # what `explain` calls it
    cost: Cost


OWN_STEPS: dict[object, OwnStep] = {}


def own_step(cost: Cost, title: str = "getitem") -> Callable[[Declared], Declared]:
    def declare(function: Declared) -> Declared:
        OWN_STEPS[function] = OwnStep(title, cost)
        return function

    return declare


def cost_of(function: object) -> Cost | None:
    """None for lanewise's ops."""
    record = TABLE.get(function) or OWN_STEPS.get(function)
    return None if record is None else record.cost


class Foreign(Exception):
    """An argument is of a type whose methods may do anything, or that no key can describe."""


def is_taken(dtype: NumpyDtype) -> bool:
    """Equality cannot tell, as it ignores metadata, and takes `long long` for `long`."""
    return dtype.type in SCALARS_TAKEN and dtype.isnative and dtype.metadata is None


@dataclass(eq=False)
class Recipe:
    """`build` takes a stand-in for each of the call's arrays and floats."""

    function: object
    build: Callable[..., StandIn]
    operands: Sequence[Form | None]  # None for a float
    reads: Sequence[int]  # the operands whose values matter
    form: Form  # of the result
    cost: Cost
    scalar: type | None = None  # the result's type, unless it is an array
    has_index: bool = False
    work: int = 0  # bytes


@final
class Deferred:
    """A value: a recipe's result or, if it has no recipe, what `array` holds now."""

    __slots__ = ("address", "array", "form", "operands", "recipe", "runs")
    array: host_memory.Array

    def __init__(
        self, form: Form, recipe: Recipe | None = None, operands: Sequence[Leaf] = ()
    ) -> None:
        self.form, self.recipe, self.operands = form, recipe, operands
        self.address = self.runs = 0


def described(value: Any, leaves: list[Leaf]) -> Hashable:
    """All of a call that its recipe depends on. Its arrays and floats go to `leaves`."""
    kind: type = type(value)
    if kind is np.ndarray:
        if value.dtype.type in _TWINS or value.dtype.metadata is not None:
            raise Foreign
        leaves.append(value)
        return Deferred, (value.dtype, value.shape, value.strides)
    if kind is float:
        leaves.append(value)
        return float, _magnitude(value)
    if kind in _CONSTANTS or (kind in _DTYPE_CLASSES and value.metadata is None):
        return None, kind, value
    if kind is tuple or kind is list:
        if len(value) > MOST_ITEMS:
            raise Foreign
        key: list[Hashable] = [kind]
        for item in value:  # quicker than a comprehension, before Python 3.12
            key.append(described(item, leaves))
        return tuple(key)
    if kind in SCALARS_TAKEN:
        leaves.append(value)
        return np.generic, (value.dtype, (), ())
    if kind is Deferred:
        leaves.append(value)
        return Deferred, value.form
    if kind is slice:
        bounds = (value.start, value.stop, value.step)
        if all(x is None or type(x) is int or isinstance(x, np.integer) for x in bounds):
            return slice, *[(None, type(x), x) for x in bounds]
    raise Foreign


def _magnitude(number: float) -> int:
    """The bytes of the narrowest float in which it stays finite, and is not rounded to 0."""
    if 1e-7 < abs(number) < 6e4 or not number or number - number != 0:
        return 2
    return 4 if 1e-44 < abs(number) < 3e38 else 8


def _rebuilt(key: Any, leaves: Iterator[object]) -> Any:
    kind, *parts = key
    if kind is None:
        return parts[1]
    if kind in (Deferred, np.generic, float):
        return next(leaves)
    items = [_rebuilt(part, leaves) for part in parts]
    return slice(*items) if kind is slice else kind(items)


def _parts(key: Any) -> Iterator[Any]:
    if key[0] in (tuple, list):
        for part in key[1:]:
            yield from _parts(part)
    else:
        yield key


class Site(NamedTuple):
    function: Callee
    names: tuple[str, ...]  # of the last arguments
    key: Hashable  # of all the arguments
    target: int | None  # which argument it writes to

    def given(self, leaves: Iterable[object]) -> Args:
        """The arguments, with these in place of their arrays and floats."""
        given: Args = _rebuilt(self.key, iter(leaves))
        return given

    def split(self, given: Args) -> tuple[Args, Options]:
        count = len(given) - len(self.names)
        return given[:count], dict(zip(self.names, given[count:], strict=True))


_BY_VALUE = "a float's value matters"
_recipes: dict[Hashable, Recipe | str] = {}
_trials: dict[Hashable, TrialResult] = {}


def recipe_for(site: Site, leaves: Sequence[Leaf]) -> Recipe | str:
    """Or why there is none."""
    found = _recipes.get(site) or _remembered(_recipes, site, _made(site, leaves, False))
    if found is _BY_VALUE:
        key = site, *[leaf.hex() for leaf in leaves if type(leaf) is float]
        found = _recipes.get(key) or _remembered(_recipes, key, _made(site, leaves, True))
    return found


def _remembered(memo: dict[Hashable, Kept], key: Hashable, value: Kept) -> Kept:
    if len(memo) >= _MOST_KEPT:
        memo.clear()
    return memo.setdefault(key, value)


def stand_in(recording: Recording, position: int, form: Form | None) -> StandIn | NumberStandIn:
    if form is None:
        return NumberStandIn(recording, ref(ARGUMENT, position), float)
    return StandIn(recording, ref(ARGUMENT, position), form[1], as_dtype(form[0]))


def _form_of_leaf(leaf: Leaf) -> Form | None:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype, leaf.shape, leaf.strides
    return leaf.form if type(leaf) is Deferred else None


def _made(site: Site, leaves: Sequence[Leaf], by_value: bool) -> Recipe | str:
    forms = list(map(_form_of_leaf, leaves))
    arrays = [form for form in forms if form]
    fixed = [leaf if by_value and type(leaf) is float else None for leaf in leaves]

    def build(*operands: object) -> Any:
        given = [x if number is None else number for x, number in zip(operands, fixed, strict=True)]
        args, options = site.split(site.given(given))
        if site.function in TABLE:
            return TABLE[site.function].built(args, options)
        return site.function(*args, **options)

    try:
        for dtype, shape, _ in arrays:
            if not is_taken(dtype) or 0 in shape or len(shape) > _MOST_AXES:
                return f"an operand is {dtype} of shape {shape}"
        recording = Recording(CPU)
        result = recording.run(build, *(stand_in(recording, *each) for each in enumerate(forms)))
        if type(result) is not StandIn or not result.size:
            return "its result is not one array with elements"
        if recording.checks_values:
            return "its operands' values may be an error, which cannot wait"
        form, scalar = _result_of(site, leaves, by_value, result)
        _check_numbers(site, [form, *arrays])
    except FloatsNeeded:
        return _BY_VALUE
    except Exception as error:  # NumPy will raise its own, or knows better
        return str(error)
    graph, cost = recording.graph([result]), cost_of(site.function) or Cost.PASS
    reads = sorted(at - graph.literals for at in graph.positions_read() if at >= graph.literals)
    has_index = any(each.is_index for op, _ in graph.nodes for each in op.parameters)
    sizes = [bytes_of(each) for each in (form, *arrays)]
    work = sizes[0] if cost is Cost.MOVEMENT else max(sizes)
    return Recipe(site.function, build, forms, reads, form, cost, scalar, has_index, work)


def _check_numbers(site: Site, forms: Sequence[Form]) -> None:
    """NumPy rounds a Python number to 0 or an infinity where our ops keep it. The result's form
    comes first."""
    narrowest = min((dtype.itemsize for dtype, *_ in forms if dtype.kind == "f"), default=8)
    for kind, *rest in _parts(site.key):
        own = np.float64 if kind is float else rest[0][0] if kind is np.generic else bool
        if forms[0][0].kind in "iu" and not np.can_cast(own, forms[0][0]):
            raise NoTranslation("a number would be cast to integers, which may fail")
        is_int = kind is None and rest[0] is int
        if (rest[0] if kind is float else _magnitude(rest[1]) if is_int else 0) > narrowest:
            raise NoTranslation("a number is beyond the range of the arrays' dtype")


def _result_of(
    site: Site, leaves: Sequence[Leaf], by_value: bool, ours: StandIn
) -> tuple[Form, type | None]:
    """Its form, and its type if NumPy gives a scalar."""
    if site.function in OWN_STEPS or site.function in RESHAPES:
        dtype, shape, strides = ours.element.numpy, ours.shape, dense_strides(ours.shape, 1)
        scalar = None
    else:
        numbers = [leaf if by_value or type(leaf) is not float else 1.0 for leaf in leaves]
        dtype, shape, strides, scalar = _telling_trial(site, numbers, ours.shape)
    if not is_taken(dtype) or (dtype, len(shape)) != (ours.element.numpy, ours.ndim):
        raise NoTranslation(f"NumPy gives {dtype} of rank {len(shape)}")
    if site.target is not None:
        form: Form = _rebuilt(site.key, map(_form_of_leaf, leaves))[site.target]
        if ArraySpec(form[1], form[2], ours.element, CPU).may_overlap_itself():
            raise NoTranslation("it writes to an array that overlaps itself")
        return form, None
    return dense_like((dtype, ours.shape, strides)), scalar


def _telling_trial(site: Site, leaves: Sequence[Leaf], shape: Shape) -> TrialResult:
    """One whose result shows the order of `shape`'s axes. An axis of 1 could lie anywhere."""
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    for longest in _TRIAL_EXTENTS:
        small = [_small(leaf, longest) for leaf in leaves]
        key = site.function, site.names, repr(site.given(small)), site.target
        outcome = _trials.get(key) or _remembered(_trials, key, _tried(site, small))
        if len(long_axes) < 2 or len(outcome.shape) != len(shape):
            return outcome
        if all(outcome.shape[axis] > 1 for axis in long_axes):
            return outcome
    raise NoTranslation("tiny arrays do not show the layout that NumPy gives")


def _small(leaf: Leaf, longest: int) -> object:
    if isinstance(leaf, np.generic):
        return leaf.dtype.type(1)
    form = _form_of_leaf(leaf)
    return leaf if form is None else Tiny.like(form, longest)


def _tried(site: Site, small: Sequence[object]) -> TrialResult:
    args, options = site.split(site.given(x.array() if type(x) is Tiny else x for x in small))
    if site.function in TABLE:
        return tried(site.function, args, options, site.target)
    spec = intercepted(
        lambda *call: lowered_as_it_is(*call).specs[0], lambda: site.function(*args, **options)
    )
    scalar = None if spec.shape else spec.dtype.numpy.type
    return TrialResult(spec.dtype.numpy, spec.shape, spec.strides, scalar)


def allocated(form: Form) -> host_memory.Array:
    dtype, shape, strides = form
    if (nbytes := bytes_of(form)) < host_memory.POOLED_BYTES:
        return np.ndarray(shape, dtype, None, 0, strides)
    return host_memory.allocate(dtype, shape, [step // dtype.itemsize for step in strides], nbytes)
