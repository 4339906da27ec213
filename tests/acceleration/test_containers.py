"""Arrays that are not plain ndarrays, and those that lie inside other objects."""

import importlib
import operator
import sys
import traceback
import tracemalloc
import warnings

import numpy as np
import pytest
import unedited
from fusing import FusedSteps, must_fuse
from unedited import lazily

import lanewise as lw
from lanewise.acceleration import following, modes, programs, sites

N = 4 * modes.LARGE
X, Y = np.random.default_rng(0).integers(1, 99, (2, N)).astype(float)
WAYS = pytest.mark.parametrize("way", [lw.accelerate, lazily])


@pytest.fixture(autouse=True)
def no_step_waits(monkeypatch):
    monkeypatch.setattr(sites, "_LARGE_STEPS_DUE", 0)


def test_random_programs_on_subclasses_and_swapped_bytes(soak):
    seeds = range(3000 if soak else 30)
    assert not unedited.differences(seeds, unedited.on_other_arrays, "hot")


class Plain(np.ndarray):
    def doubled(self):
        return self * 2


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", "new") + "."


def swapped(x, _folder):
    return x.astype(x.dtype.newbyteorder())


def mapped(x, folder):
    x.tofile(folder / "x")
    return np.memmap(folder / "x", x.dtype, "r+", shape=x.shape)


def subclassed(x, _folder):
    return x.view(Plain)


def facts(x):
    return type(x), x.dtype, x.shape, getattr(x, "filename", None), np.ravel(x)[::997].tolist()


@pytest.mark.parametrize("make", [swapped, mapped, subclassed])
def test_it_is_read_in_place_and_keeps_its_type(make, tmp_path):
    def steps(x):
        rows = x.reshape(-1, 4)
        return ((rows[1:] - rows[:-1]) ** 2).sum(), rows.max(0), x[2:], x.astype("f4"), x * 2 + 1

    x = make(X, tmp_path)
    assert list(map(facts, lw.accelerate(steps, strict=True)(x))) == list(map(facts, steps(x)))
    total = lw.accelerate(lambda x: (x * x + 1).sum(), strict=True)
    assert total(x) == (X * X + 1).sum()
    lw.empty_cache()
    tracemalloc.start()
    total(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8 and lw.explain(total, x).passes == 1


def test_a_write_reaches_a_mapped_file(tmp_path):
    def scale(x):
        x[1:] *= 2
        x[1:].flush()

    lw.accelerate(scale, strict=False)(mapped(X, tmp_path))
    assert np.array_equal(np.fromfile(tmp_path / "x"), [X[0], *(X[1:] * 2)])


def test_a_result_that_would_be_byte_swapped_is_numpys():
    def moved(x):
        return (x + 1).sum(), x.copy(), np.sort(x), x[x > 9], x.reshape(4, -1).T.ravel(), x[[1, 2]]

    x = swapped(X, None)
    with must_fuse():
        assert list(map(facts, lw.accelerate(moved)(x))) == list(map(facts, moved(x)))


def test_a_subclass_that_comes_to_override_a_step_is_heeded():
    class Late(np.ndarray):
        pass

    function, x = lw.accelerate(lambda x: x * 2 + 1), X.view(Late)
    with must_fuse(2):
        assert type(function(x)) is Late
    Late.__mul__ = lambda *_: 20
    assert function(x) == 21


@WAYS
def test_a_subclasss_hook_gets_each_result(way):
    def steps(x):
        return np.sqrt(x * 2 + Y), x.sum(), x.mean()

    with must_fuse(4):
        results = way(steps)(X.view(Tagged))
    for given, wanted in zip(results, steps(X.view(Tagged)), strict=True):
        assert (facts(given.ravel()), given.tag) == (facts(wanted.ravel()), wanted.tag)


@WAYS
def test_masked_arrays(way):
    def steps(x):
        return (x * 2 - Y) / (x - 5), np.sqrt(x), np.ma.where(x > 3, x, -x), x.reshape(-1, 4).sum(0)

    x = np.ma.masked_greater(X, 90)
    with must_fuse(6):
        results = way(steps)(x)
    for given, wanted in zip(results, steps(x), strict=True):
        assert np.array_equal(given.mask, wanted.mask) and np.ma.allequal(given, wanted)


LIBRARY = """
import warnings
import numpy as np

class Box:
    def __init__(self, data):
        self.data = {"held": [data]}

    x = property(lambda self: self.data["held"][0])

    def __add__(self, other):
        return Box(self.x + other.x) if isinstance(other, Box) else NotImplemented

    def __rsub__(self, other):
        return Box(other - self.x)

    def __lt__(self, other):
        return "less"

    def __getitem__(self, key):
        return Box(self.x[key] * 1)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if ufunc is np.cos:
            return NotImplemented
        plain = [x.x if isinstance(x, Box) else x for x in inputs]
        return Box(getattr(ufunc, method)(*plain, **options))

    def __array_function__(self, function, types, args, options):
        return Box(function(args[0].x, *args[1:], **options))

    def warned(self):
        warnings.warn("old", FutureWarning, stacklevel=2)
        return self.x * 2

    def __neg__(self):
        warnings.warn("old", FutureWarning, stacklevel=2)
        return self.x * 2 + self.x[1:]

    def length(self):
        return len(self.x)

class Child(Box):
    def __radd__(self, other):
        return "child first"

def scaled(x, by=2):
    return x * by + 1
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "site-packages"
    folder.mkdir()
    (folder / "boxes.py").write_text(LIBRARY)
    sys.path.append(str(folder))
    yield importlib.import_module("boxes")
    sys.path.remove(str(folder))


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FutureWarning)
        try:
            result = function(*args)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            result = type(error), str(error), [(each.name, each.lineno) for each in frames]
    held = getattr(result, "x", result)
    shown = held.tobytes() if isinstance(held, np.ndarray | np.generic) else held
    return type(result), shown, [(each.filename, each.lineno) for each in caught]


@WAYS
@pytest.mark.parametrize(
    ("source", "is_fused"),
    [
        *(
            (x, True)
            for x in ("a + a", "1 - a", "Y - a", "np.sqrt(a)", "np.add.reduce(a)", "a[...]")
        ),
        *((x, True) for x in ("np.max(a)", "a.warned()", "boxes.scaled(Y, by=3)", "add(a, a)")),
        *((x, False) for x in ("a + 1", "1 > a", "a + child", "np.cos(a)", "a * a", "-a")),
    ],
)
def test_a_library_keeps_its_dispatch_its_tracebacks_and_its_warnings(
    library, way, source, is_fused
):
    names = {"np": np, "boxes": library, "Y": Y, "add": operator.add}
    function, given = eval(f"lambda a, child: {source}", names), (library.Box(X), library.Child(X))
    with FusedSteps() as fused:
        assert outcome(way(function), *given) == outcome(function, *given)
    assert fused.total or not is_fused


def test_a_library_is_left_alone_with_small_arrays(library):
    with FusedSteps() as fused:
        assert (lw.accelerate(lambda x: library.scaled(x))(np.ones(99)) == 3).all()
    assert not fused.total


def test_a_fruitless_call_stops_being_followed(library, monkeypatch):
    def lengths(box):
        return [box.length() for _ in range(200)]

    twins, with_code = [], following.with_code
    monkeypatch.setattr(
        "lanewise.acceleration.sites.with_code", lambda *x: twins.append(x) or with_code(*x)
    )
    assert lazily(lengths)(library.Box(X)) == [N] * 200
    assert 10 < len(twins) < 30


def test_a_librarys_exact_step_waits_until_it_has_taken_many_elements(library, monkeypatch):
    monkeypatch.setattr(sites, "_LARGE_STEPS_DUE", 16)
    programs._rewritten_code.cache_clear()
    function, counts = lazily(lambda: library.scaled(X)), []
    for _ in range(5):
        with FusedSteps() as fused:
            assert np.array_equal(function(), X * 2 + 1)
        counts.append(fused.total)
    assert counts == [0, 0, 0, 2, 2]


def test_a_method_that_declines_is_called_once():
    class Declining:
        def __init__(self):
            self.x, self.calls = X, []

        def __eq__(self, other):
            self.calls.append(print(end=""))
            return NotImplemented

        __add__ = __eq__

    given = Declining()
    assert lw.accelerate(lambda a: a == 3)(given) is False
    assert outcome(lw.accelerate(lambda a: a + 3), given) == outcome(lambda a: a + 3, Declining())
    assert len(given.calls) == 2


@WAYS
def test_pandas(way):
    pd = pytest.importorskip("pandas")

    def steps(df):
        df["c"] = np.sqrt(df.a * 2 + df["b"] ** 2) - df.a.mean()
        return df.assign(d=df.c > 9)

    frame = pd.DataFrame({"a": X, "b": Y}, index=np.arange(N)[::-1])
    with must_fuse(6):
        given = way(steps)(frame.copy())
    pd.testing.assert_frame_equal(given, steps(frame.copy()), check_exact=True)


@pytest.mark.frameworks
@WAYS
def test_xarray(way):
    xr = pytest.importorskip("xarray")

    def steps(da):
        groups = da.groupby("kind")
        return np.sqrt(abs(groups - groups.mean("t"))).quantile([0.1, 0.5], "t")

    da = xr.DataArray(X.reshape(64, -1), {"kind": ("t", np.arange(64) % 2)}, ("t", "x"), name="a")
    with must_fuse(6), xr.set_options(use_numbagg=False, use_bottleneck=False):
        given = way(steps)(da)
    xr.testing.assert_allclose(given, steps(da), rtol=1e-13)


@pytest.mark.frameworks
@WAYS
def test_quantities(way):
    u = pytest.importorskip("astropy.units")

    def steps(a, b):
        return np.sqrt(a**2 + b * b).to(u.cm), np.sum(a), a.max()

    with must_fuse(6):
        results = way(steps)(X * u.m, Y * u.km)
    for given, wanted in zip(results, steps(X * u.m, Y * u.km), strict=True):
        assert given.unit == wanted.unit and np.array_equal(given, wanted)
    with pytest.raises(u.UnitConversionError):
        way(lambda a, b: a + b)(X * u.m, Y * u.s)
