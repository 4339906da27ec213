"""A fused function does what its Python says, or says that it cannot."""

import collections
import dataclasses
import functools
import numbers
import threading
import tracemalloc

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.filterwarnings("error")
X = np.arange(4.0)
BYTE = np.array([200], np.uint8)


def test_a_captured_array_has_its_contents_at_each_use(device):
    def masked_sums(x):
        mask, sums = np.zeros(4, bool), []
        for count in (1, 2, 1, 3):
            mask[:] = np.arange(4) < count
            sums.append(lw.sum(lw.where(lw.asarray(mask, device=device), x + 1, 0)))
        return tuple(sums)

    sums = lw.fuse(masked_sums)(lw.asarray(X, device=device))
    assert [each.item() for each in sums] == [1, 3, 1, 6]


def test_one_array_refilled_between_uses():
    @lw.fuse
    def refilling(x):
        weights, total = np.empty(4), 0
        for fill in (0.0, -0.0, 2.0):
            weights[:] = fill
            total = total + lw.cast((x + 1) / weights > 0, "int64")
        return total

    assert refilling(X).tolist() == [2] * 4


def test_signatures_share_one_copy_of_what_they_capture():
    table = np.ones(1 << 17)
    fused = lw.fuse(lambda x: lw.sum(x) + lw.sum(table * x[0]))
    fused(np.ones(1)), fused(np.ones(2))
    tracemalloc.start()
    for length in range(3, 40):
        assert fused(np.ones(length)) == length + table.size
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 4 * table.nbytes
    table[-1] = 2
    assert (fused(np.ones(50)), fused(np.ones(2))) == (51 + table.size, 3 + table.size)


def test_many_captured_arrays_are_each_shared():
    tables = [np.full(1 << 13, float(number)) for number in range(70)]
    fused = lw.fuse(lambda x: sum(lw.sum(table * x[0]) for table in tables))
    fused(np.ones(2)), fused(np.ones(3))
    tracemalloc.start()
    fused(np.ones(4))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 35 * tables[0].nbytes


@pytest.mark.parametrize(
    "write",
    [
        lambda target: lw.increment(target),
        lambda target: lw.add(target, 1.0, out=target),
        lambda target: lw.asarray(target).__iadd__(1.0),
    ],
)
def test_a_write_to_a_captured_array_is_refused(write):
    counter = np.zeros(1)
    write(counter)  # so that the call is warm
    with pytest.raises(lw.InvalidArgumentError, match="cannot use out="):
        lw.fuse(lambda x: (write(counter), x + 1)[1])(X)
    write(counter)
    assert counter == 2


def test_another_thread_may_write_while_a_function_is_traced():
    counter = np.zeros(1)

    def waits(x):
        (thread := threading.Thread(target=lw.increment, args=(counter,))).start()
        thread.join()
        return x + 1

    lw.fuse(waits)(X)
    assert counter == 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    k: object


@dataclasses.dataclass(frozen=True)
class Unhashed:
    k: list = dataclasses.field(hash=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    k: object


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Frozen, lambda c: c.k),
        (Slotted, lambda c: c.k),
        (lambda k: Frozen((Slotted(k),)), lambda c: c.k[0].k),
        (lambda k: Unhashed([k]), lambda c: c.k[0]),
        (lambda k: frozenset([k]), min),
        (lambda k: {(k,): None}, lambda c: min(c)[0]),
        (lambda k: [Frozen(k), None], lambda c: c[0].k),
    ],
)
def test_equal_arguments_that_compute_differently_are_traced_apart(wrap, unwrap):
    product = lw.fuse(lambda x, config: x * unwrap(config))
    assert [product(BYTE, wrap(k)).tolist() for k in (2, 2.0, 2)] == [[144], [400], [144]]
    assert [np.signbit(product(BYTE, wrap(k))[0]) for k in (0.0, -0.0)] == [False, True]


@functools.singledispatch
def dispatched(_value):
    return "other"


dispatched.register(float, lambda _: "float")
dispatched.register(np.ndarray, lambda _: "array")


def classified(value):
    kinds = float, int, bool, numbers.Real, np.ndarray, np.floating, lw.Tensor
    found = [isinstance(value, kind) for kind in kinds]
    match value:
        case float() | np.ndarray():
            found.append("matched")
    return str([*found, np.isscalar(value), dispatched(value)])


@pytest.mark.parametrize("x", [X, np.array(2.0), np.float32(2), np.float64(2), lw.asarray(X)])
def test_type_tests_see_what_they_would_unfused(x):
    def function(x, s):
        values = x, lw.add(x, 1), lw.sum(x), s, s * 2, s > 0, (s > 0) + 1
        return lw.copy(x), *map(classified, values)

    assert lw.fuse(function)(x, 0.5)[1:] == function(x, 0.5)[1:]


def test_a_float_that_passes_a_type_test_may_be_used_as_one():
    @lw.fuse
    def scaled(x, s):
        if isinstance(s, float) and s < 0:
            raise ValueError("negative")
        return x * (np.float32(s) if np.isscalar(s) else s)

    assert [scaled(X, s)[1] for s in (2.0, 3.0)] == [2, 3]
    with pytest.raises(ValueError, match="negative"):
        scaled(X, -1.0)


def test_a_power_whose_type_depends_on_a_float():
    def function(x, s):
        return lw.multiply(x, 2 ** ((s > 0) - 1))

    fused = lw.fuse(function)
    for s in (-4.0, 4.0, -4.0, -1.0):
        for x in (np.arange(3), np.arange(5)):
            np.testing.assert_array_equal(fused(x, s), function(x, s), strict=True)
    with pytest.raises(lw.InvalidArgumentError, match="must be real"):
        lw.fuse(lambda x, s: x * s**0.5)(X, -1.0)


def test_a_tuple_of_floats_is_data_as_a_list_is():
    centred = lw.fuse(lambda x, m, s: (x - m) * s)
    x = np.ones((2, 3), np.float32)
    for m, s in ((0.5, 2.0, 1.0), 1.0), ((0.5, 2.0, 3.0), 1.0), ((0.5, 2.0, 3.0), 2.0):
        np.testing.assert_array_equal(centred(x, m, s), (x - m) * s, strict=True)


@dataclasses.dataclass
class Notes:
    sizes: list


def test_each_call_gets_its_own_mutable_results():
    fused = lw.fuse(lambda x: (x + 1, list(x.shape), [[1], []], {2}, Notes([3])))
    for _ in range(3):
        _, shape, nested, members, notes = fused(X)
        assert (shape, nested, members, notes) == ([4], [[1], []], {2}, Notes([3]))
        shape.append(0), nested[1].append(0), members.add(0), notes.sizes.append(0)


SETTINGS = Notes([])


def test_results_that_the_function_did_not_make_are_not_copied():
    lock, captured = threading.Lock(), Notes([1])
    fused = lw.fuse(lambda x: (x + 1, captured, SETTINGS, Notes([lock, captured])))
    for _ in range(2):
        _, closed_over, named, made = fused(X)
        assert closed_over is made.sizes.pop() is captured and named is SETTINGS
        assert made.sizes == [lock]


@pytest.mark.parametrize(
    "hide",
    [
        Slotted,
        lambda y: collections.deque([y]),
        lambda y: Frozen([{"a": y}]),
        lambda y: lambda: y,
        lambda y: (each for each in [y]),
        lambda y: functools.partial(print, y),
    ],
)
def test_a_stand_in_never_escapes_in_a_result(hide):
    with pytest.raises(lw.InvalidTypeError, match="return arrays in tuples"):
        lw.fuse(lambda x: hide(x + 1))(X)


class Model:
    k = 2

    def scale(self, x):
        return x * self.k

    __call__ = scale


@pytest.mark.parametrize("own", [{}, {"k": 3}])
@pytest.mark.parametrize(
    "make",
    [
        lambda m: functools.partial(lw.fuse(Model.scale), m),
        lambda m: lw.fuse(m.scale),
        lambda m: functools.partial(lw.fuse(lambda method, x: method(x)), m.scale),
        lw.fuse,
    ],
)
def test_an_objects_attributes_are_live(make, own):
    vars(model := Model()).update(own)
    call = make(model)
    assert [call(X)[1] for _ in range(2)] == [model.k] * 2
    for k in 5, 0.5, np.full(4, 7.0):
        model.k = k
        assert [call(X)[1] for _ in range(2)] == [np.max(k)] * 2
    model.k[1] = 8
    model.scale = None  # which the bound method does not read
    assert call(X)[1] == 8


def test_any_object_may_be_an_argument():
    fused = lw.fuse(lambda x, *_: x + 1)
    assert fused(X, abs, lw.sum, np, np.float32, np.add, object(), Frozen(1), {1}, None)[0] == 1


def through_a_view(x):
    y = x + 1
    row = y[:1]
    row += 100
    return y


def in_the_argument(x):
    x -= 1


def in_a_view_of_the_argument(x):
    first = x[:2]
    first += 1
    return first


def in_a_captured_array(x, total=np.zeros(4)):  # noqa: B008
    total += x
    return total


@pytest.mark.parametrize(
    "function", [through_a_view, in_the_argument, in_a_view_of_the_argument, in_a_captured_array]
)
def test_a_write_that_would_be_lost_is_refused(function):
    with pytest.raises(lw.TracingError, match=r"line \d+ of .*test_fusion_semantics|in place"):
        lw.fuse(function)(x := X.copy())
    assert x.tolist() == X.tolist() and not in_a_captured_array.__defaults__[0].any()


def test_a_write_to_a_temporary_reaches_all_its_names():
    def function(x):
        y = z = x + 1
        z *= 2
        total = before = x.sum()
        total += 1  # a scalar is replaced, and not changed
        return y, z, total, before

    np.testing.assert_equal(lw.fuse(function)(X), function(X))


def test_random_numbers_are_drawn_on_each_call():
    def dropped(x):
        return x * (rng.random(x.shape) > 0.5) + np.random.rand()

    results = []
    for function in dropped, lw.fuse(dropped):
        rng, _ = np.random.default_rng(0), np.random.seed(0)
        results.append([function(np.ones(50)) for _ in range(3)])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda x: x.sum(), [np.full(3, 200, np.uint8)]),
        (lambda x, p: x**p, [np.array([-np.inf, -0.0, 2.0]), 0.5]),
        (lambda x: (x**3, np.power(x, 3)), [np.linspace(0.1, 7, 99)]),
        (lambda x, k: x * float(k) if k > 0 else -x, [X, 1.5]),
        (lambda x: x * np.float64(0.1), [X.astype(np.float32)]),
        (lambda x: x * 2, [[1.0, 2.0]]),
    ],
)
def test_operators_and_methods_mean_what_they_do_unfused(function, args):
    with np.errstate(invalid="ignore"):
        got, wanted = lw.fuse(function)(*args), function(*args)
    assert type(got) is type(wanted)
    np.testing.assert_allclose(got, wanted, 1e-15, strict=True)


def test_a_float_argument_is_checked_on_each_call():
    fused = lw.fuse(lambda x, q: lw.quantile(x, q))
    assert fused(X, 0.5) == 1.5
    with pytest.raises(lw.InvalidArgumentError, match=r"1\.5"):
        fused(X, 1.5)


def test_errors_that_errstate_asks_for_are_not_lost():
    @lw.fuse
    def strict(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(lw.TracingError, match="errstate"):
        strict(X)


def test_an_assignment_to_elements_is_told_what_to_do():
    def assigns(x):
        x[0] = 1

    with pytest.raises(lw.InvalidTypeError, match=r"lw\.where or lw\.scatter"):
        lw.fuse(assigns)(X)


def test_a_refusal_names_the_line_of_its_step():
    def branches(x):
        return x if x.any() else -x

    with pytest.raises(lw.TracingError, match=f"line {branches.__code__.co_firstlineno + 1} of"):
        lw.fuse(branches)(X)
