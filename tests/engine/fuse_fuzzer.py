"""Random functions, run plainly and fused. Each must give the same answer, or be refused.

    python tests/engine/fuse_fuzzer.py LIBRARY COUNT [FIRST_SEED]

A function is written a statement at a time, and keeps those that its library accepts. Its values
are small multiples of a quarter, so ties are common. A value that a library may round in its own
way is `rough`, and goes only through steps that keep a small error small.
"""

import random
import re
import sys
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np

import lanewise as lw

FLOATS = ["float32"] * 4 + ["float64"] * 2 + ["float16"]
OTHERS = ["int64", "int32", "int8", "uint8", "bool"]
SHAPES = [(3, 4), (3, 4), (3, 4), (4,), (3, 1), (2, 3, 4), ()]
NUMBERS = [*map(str, [2, 3, -1, 0, 1, 0.5, 1.5, -0.25, True]), "p", "n", "G", "box.k", "W[0]"]
NUMBERS += ["np.float64(1.5)", "np.int64(2)", "np.float32(p)"]


def split(text):
    return [each.strip() for line in text.splitlines() for each in line.split("|") if each.strip()]


# In a step, X and Y are arrays, V is an array or a number, N a number, A an axis and D a dtype.
# `xp` is the library's module. A library that lacks a spelling raises, so it is never written.
SMOOTH = split("""
    X + V | V + X | X - V | V - X | X * V | V * X | -X | X[0] | X[..., 1:] | X[None] | X[..., ::2]
    X[..., ::-1] | X.T | X.mT | X.reshape([-1]) | X.reshape([0, -1]) | X.reshape(2, -1) | X.ravel()
    X.flatten() | X.flatten(1) | X.transpose(0, 1) | X.transpose([1, 0]) | X.permute(1, 0)
    X.squeeze() | X.squeeze(A) | X.unsqueeze(A) | X.repeat(2) | X.repeat(2, 1) | X.tile([2, 1])
    X.expand([2, -1, -1]) | X.flip(A) | X.copy() | X.clone() | X.detach() | X.contiguous()
    X[index] | X[..., index] | X[0, :, index] | X[:, index, 0] | X[index, index] | X[[1, 0]]
    X[None, 1, ..., index] | X.gather(0, index) | X.swapaxes(0, -1) | xp.stack([X, Y]) | X * C
    xp.concat([X, Y], A) | xp.where(M, X, V) | X.masked_fill(M, N) | xp.add(X, Y) | helper(X)
    lw.add(X, V) | lw.multiply(X, V) | lw.stop_gradient(X) | lw.flip(X, A) | xp.zeros_like(X)
    X * int(rng.integers(5)) | X * len(Y) | X + Y.shape[-1] | (X if p > 1 else -X) | C - X
""")
SMOOTH_AND_ROUGH = split("""
    X.sum() | X.sum(A) | X.sum(axis=A, keepdims=True) | X.sum(dim=A, keepdim=True) | X.sum(A, True)
    X.mean() | X.mean(A) | xp.mean(X, A) | X.var() | X.var(A) | X.var(A, False) | X.var(ddof=1)
    X.cumsum(A) | X.cumsum() | xp.tanh(X) | X.sin() | X.sigmoid() | X @ Y.T | X @ Y | X[M].sum()
    X.softmax(A) | xp.nn.softmax(X) | xp.nn.functional.log_softmax(X, A) | X.logsumexp(A)
    lw.sum(X, A) | lw.mean(X) | X.sum(dtype=D) | X / 3 | X * 0.1
""")
EXACT = split("""
    X > V | V >= X | X == V | X != V | X & V | X ^ Y | ~X | abs(X) | X // V | V // X | X % V
    X << 1 | X.max() | X.min(A) | X.max(A)[0] | X.max(A)[1] | X.amax(A) | X.max(Y) | X.argmax()
    X.argmin(A) | X.any() | X.all(A) | xp.maximum(X, Y) | xp.minimum(X, V) | X.clip(N, 1)
    X.clip(max=N) | X.clamp(Y) | xp.clip(X, -1, 1) | X.round() | xp.floor(X) | xp.sign(X)
    xp.nn.functional.relu(X) | xp.nn.relu(X) | X.astype(D) | X.to(D) | X.float() | X.long() | X ** 2
    xp.square(X) | X[X > 0].sum() | xp.logical_and(X, Y) | xp.isnan(X) | lw.maximum(X, V)
    lw.argmax(X) | X.argsort() | X[Y] | lw.cast(X, 'float64') | X.eq(V) | xp.less_than(X, Y)
    xp.sort(X) | xp.roll(X, 1) | xp.diff(X)
""")
EXACT_TO_ROUGH = split("""
    X / V | V / X | X ** V | (X * 1.0) ** V
    V ** X | X ** 0.5 | X ** -0.5 | X ** 3 | xp.exp(X) | xp.log(X)
    X.sqrt() | xp.sqrt(X) | X.rsqrt() | X.reciprocal() | X.std() | X.std(A) | X.prod() | X.prod(A)
    xp.hypot(X, Y) | xp.atan2(X * 1.0, Y * 1.0) | lw.exp(X) | lw.divide(X, V)
""")
UPDATES = [*["X += V", "X -= V", "X *= V", "X //= 2", "X &= Y"] * 4, "X[0] += 1", "X[0] = 1"]


class Numpy:
    xp, has_no_grad = np, False

    def avoids(self, step, shape):
        return False

    def spelt(self, step):
        return step

    def has_accidents(self, case, has_infinities):
        """Whether values that are not finite may come from its kernels' own ways."""
        return has_infinities and case.epsilon > 1e-4  # float16 overflows on the way

    def array(self, data, wants_gradient=False):
        return data.copy()

    def dtype(self, name):
        return repr(name)

    def values(self, x):
        return np.asarray(x)

    def overwrite(self, names, data):
        names["C"][...] = self.array(data)

    def gradients(self, function, args):
        """The results, and the gradients of a weighted sum of them by the first two arguments."""
        return function(*args), []


class Tensors(Numpy):
    def array(self, data, wants_gradient=False):
        return lw.asarray(data.copy())


class Autograd(Numpy):
    has_no_grad = True

    def gradients(self, function, args):
        results = function(*args)
        terms = [(x * self.array(weights(x))).sum() for x in results if self.is_tracked(x)]
        wanted = [x for x in args[:2] if self.is_tracked(x)]
        if terms and wanted:
            sum(self.widened(term) for term in terms).backward()
        return results, [self.xp.zeros_like(x) if x.grad is None else x.grad for x in wanted]


class Torch(Autograd):
    def __init__(self):
        import torch

        self.xp = torch

    def array(self, data, wants_gradient=False):
        return self.xp.tensor(data, requires_grad=wants_gradient)

    def has_accidents(self, case, has_infinities):
        loses_signs = any("%" in line for line in case.lines)  # of zeros
        return has_infinities and (loses_signs or case.epsilon > 1e-4)

    def dtype(self, name):
        return f"xp.{name}"

    def values(self, x):
        return x.detach().numpy()

    def is_tracked(self, x):
        return x.requires_grad

    def widened(self, x):
        return x.double()


class Paddle(Autograd):
    def avoids(self, step, shape):
        """Paddle checks no index, and one that is out of range corrupts its heap."""
        if step in ("X ** V", "V ** X"):  # it never ends a negative power of an integer
            return True
        if "atan2" in step:  # whose sign would follow that of a zero, which Paddle loses
            return True
        is_picked = "index" in step or "[[" in step
        return step == "X[Y]" or (is_picked and (1 in shape or len(shape) <= step.count(",")))

    def __init__(self):
        import paddle

        self.xp = paddle

    def has_accidents(self, case, has_infinities):
        return has_infinities  # whose signs follow those of zeros, which it loses

    def spelt(self, step):
        """It picks the wrong elements of a tensor that is not contiguous."""
        return step.replace("X[", "X.contiguous()[") if "index" in step else step

    def array(self, data, wants_gradient=False):
        return self.xp.to_tensor(data, stop_gradient=not wants_gradient)

    def values(self, x):
        return x.detach().contiguous().numpy()

    def overwrite(self, names, data):
        self.xp.assign(self.array(data), names["C"])

    def is_tracked(self, x):
        return not x.stop_gradient and "float" in str(x.dtype).lower()

    def widened(self, x):
        return x.astype("float64")


class Jax(Numpy):
    def avoids(self, step, shape):
        return "clone" in step  # which is no method of jax.Array

    def has_accidents(self, case, has_infinities):
        return True  # XLA turns a product with a bool into a choice, which drops a NaN

    def __init__(self):
        import jax

        self.jax = jax
        self.xp = type(jax)("xp")
        vars(self.xp).update(vars(jax.numpy), nn=jax.nn)
        vars(self.xp).pop("__getattr__", None)

    def array(self, data, wants_gradient=False):
        return self.xp.asarray(data)

    def overwrite(self, names, data):
        names["C"] = self.array(data)

    def gradients(self, function, args):
        if not all(x.dtype.kind == "f" for x in args[:2]):
            return function(*args), []

        def loss(a, b):
            results = function(a, b, *args[2:])
            return sum(
                [(x * weights(x)).sum() for x in results if x.dtype.kind == "f"], 0.0
            ), results

        gradients, results = self.jax.grad(loss, (0, 1), has_aux=True)(*args[:2])
        return results, list(gradients)


LIBRARIES = {"numpy": Numpy, "lanewise": Tensors, "torch": Torch, "paddle": Paddle, "jax": Jax}


def weights(x):
    return (np.arange(np.prod(x.shape, dtype=int)) % 3 + 1).reshape(x.shape).astype(np.float32)


def data_of(rng, shape, dtype):
    quarters = np.array([rng.choice([-8, -4, -2, 0, 1, 2, 4, 4, 6, 12]) for _ in range(24)])
    values = quarters[: np.prod(shape, dtype=int)].reshape(shape)
    return np.asarray(values / 4 if "float" in dtype else values // 2).astype(dtype)


class Case:
    def __init__(self, library, seed):
        self.library, self.seed, self.rng = library, seed, random.Random(seed)
        rng = self.rng
        dtypes = [rng.choice(FLOATS), rng.choice(FLOATS + OTHERS[:2]), rng.choice(OTHERS)]
        self.forms = [(rng.choice(SHAPES), dtype) for dtype in dtypes]
        self.has_gradients = rng.random() < 0.5
        self.lines, self.rough, self.arrays = [], set(), ["a", "b", "c"]
        self.shapes = {name: shape for name, (shape, _) in zip("abc", self.forms, strict=True)}
        self.largest, self.epsilon = 1.0, 1e-15
        for _ in range(rng.randint(1, 6)):
            next(filter(self.accepts, (self.statement() for _ in range(50))), None)
        self.results = sorted({self.arrays[-1], rng.choice(self.arrays)})

    def world(self):
        """The function's globals."""
        names = {"xp": self.library.xp, "lw": lw, "np": np, "G": 2.0, "W": [3]}
        names.update(box=SimpleNamespace(k=0.5), rng=np.random.default_rng(self.seed))
        names["C"] = self.library.array(np.array([1, -2, 0.5, 4], np.float32))
        exec("def helper(x): return x * G + box.k", names)
        return names

    def change(self, names, turn):
        rng = random.Random(self.seed + turn)
        names["G"], names["box"].k = rng.choice([2.0, -1.5, 3]), rng.choice([0.5, 4.0])
        names["W"][0] = rng.choice([3, 0.25])
        self.library.overwrite(names, data_of(rng, (4,), "float32"))

    def arguments(self, turn):
        rng = random.Random(self.seed * 3 + turn)
        arrays = [
            self.library.array(data_of(rng, *form), self.has_gradients and "float" in form[1])
            for form in self.forms
        ]
        index = self.library.array(np.array([rng.randrange(2) for _ in range(2)]))
        return [*arrays, index, rng.choice([0.5, 2.0]), 2]

    def source(self, lines, results):
        body = "".join(f"    {line}\n" for line in lines)
        return f"def f(a, b, c, index, p, n):\n{body}    return [{', '.join(results)}]\n"

    def statement(self):
        """Its text, the name that it makes or None, and whether its result is rough."""
        rng = self.rng
        steps = rng.choice(
            [SMOOTH, SMOOTH, SMOOTH_AND_ROUGH, EXACT, EXACT, EXACT_TO_ROUGH, UPDATES]
        )
        exact = [name for name in self.arrays if name not in self.rough]
        pool = self.arrays if steps in (SMOOTH, SMOOTH_AND_ROUGH) else exact
        step, x, y = rng.choice(steps), rng.choice(pool[-2:] + pool), rng.choice(pool)
        is_sure_refusal = steps is UPDATES and x in "abc" and rng.random() < 0.85
        if is_sure_refusal or self.library.avoids(step, self.shapes[x]):
            return self.statement()
        words = {"X": x, "Y": y, "V": rng.choice([y, f"({rng.choice(NUMBERS)})"])}
        words.update(N=rng.choice(NUMBERS), A=rng.choice(["0", "-1", "1"]))
        words.update(
            M=f"({rng.choice(exact)} > 0)", D=self.library.dtype(rng.choice(FLOATS + OTHERS))
        )
        text = re.sub(r"\b[XYVNAMD]\b", lambda found: words[found[0]], self.library.spelt(step))
        if steps is UPDATES:
            return text, None, False
        name = f"v{len(self.arrays)}"
        is_rough = steps in (SMOOTH_AND_ROUGH, EXACT_TO_ROUGH) or bool({x, y} & self.rough)
        prefix = "with xp.no_grad(): " if self.library.has_no_grad and rng.random() < 0.1 else ""
        return f"{prefix}{name} = {text}", name, is_rough

    def accepts(self, statement):
        text, name, is_rough = statement
        arrays, names = [*self.arrays, name] if name else self.arrays, self.world()
        exec(self.source([*self.lines, text], arrays), names)
        try:
            results = names["f"](*self.arguments(0))
            values = [self.library.values(x) for x in results]
        except Exception:
            return False
        kind = type(results[0]) if self.library.xp is not np or name is None else object
        if not isinstance(results[-1], kind) or values[-1].dtype.kind not in "biuf":
            return False
        if values[-1].size > 200 or not hasattr(results[-1], "dtype"):
            return False
        self.lines.append(text)
        self.arrays, self.shapes[name] = arrays, values[-1].shape
        if is_rough or (name and values[-1].dtype == np.float16):
            self.rough.add(name)
        return True

    def outcomes(self, wrap, results):
        """For each of three calls, all that can be seen after it."""
        names = self.world()
        exec(self.source(self.lines, results), names)
        function = wrap(names["f"])
        for turn in range(3):
            if turn == 2:
                self.change(names, turn)
            args = self.arguments(turn)
            if self.has_gradients:
                found, gradients = self.library.gradients(function, args)
            else:
                found, gradients = function(*args), []
            yield self.snapshots([*found, *args[:3], names["C"]]), self.snapshots(gradients)

    def snapshots(self, arrays):
        return [(type(x), self.library.values(x).copy()) for x in arrays]

    def check(self):
        """Gives "same", "refused", or "skipped" if the plain function fails. Asserts otherwise."""
        try:
            expected = list(self.outcomes(lambda f: f, self.results))
            steps = [x for found, _ in self.outcomes(lambda f: f, self.arrays) for x in found]
        except Exception:
            return "skipped"
        floats = [x for _, x in steps if x.dtype.kind == "f"]
        self.epsilon = max([np.finfo(x.dtype).eps for x in floats], default=0)
        self.largest = max(np.abs(x[np.isfinite(x)]).max(initial=1).item() for x in floats)
        is_finite = all(np.isfinite(x).all() for x in floats)
        has_infinities = any(np.isinf(x).any() for x in floats)
        if not is_finite and self.library.has_accidents(self, has_infinities):
            return "skipped"
        try:
            for got, wanted in zip(self.outcomes(lw.fuse, self.results), expected, strict=True):
                for pair in zip(got[0], wanted[0], strict=True):
                    self.compare(*pair, "a result")
                for pair in zip(got[1], wanted[1], strict=True):
                    if is_finite and np.isfinite(pair[1][1]).all():
                        self.compare(*pair, "a gradient")
        except lw.Error as error:
            line, reason = re.match(r"(?:.*?line (\d+) of <string>: )?([^;]*)", str(error)).groups()
            step = self.source(self.lines, self.results).splitlines()[int(line or 1) - 1]
            self.reason = reason[:120] + (
                step if "no contents" in reason or "cannot take" in reason else ""
            )
            return "refused"
        return "same"

    def compare(self, got, wanted, what):
        (kind, got), (wanted_kind, wanted) = got, wanted
        assert kind is wanted_kind, f"{what} is a {kind}, for a {wanted_kind}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
            f"{what}: {got!r}, {wanted!r}"
        )
        if got.dtype.kind != "f" or not (self.rough or what == "a gradient"):
            np.testing.assert_array_equal(got, wanted, what)
        else:
            slack = 16 * float(self.epsilon)
            np.testing.assert_allclose(got, wanted, slack, slack * self.largest, err_msg=what)

    def __str__(self):
        heading = f"# seed {self.seed}, {self.forms}, gradients {self.has_gradients}"
        return f"{heading}\n{self.source(self.lines, self.results)}"


def run(name, seeds):
    """The count of each outcome, of each reason for a refusal, and the cases that differ."""
    library, counts, reasons, faults = LIBRARIES[name](), Counter(), Counter(), []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for seed in seeds:
            case = Case(library, seed)
            try:
                counts[outcome := case.check()] += 1
            except Exception as error:
                faults.append(f"{case}{type(error).__name__}: {' '.join(str(error).split())[:500]}")
                continue
            if outcome == "refused":
                reasons[case.reason] += 1
    return counts, reasons, faults


if __name__ == "__main__":
    count, first = int(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 0
    counts, reasons, faults = run(sys.argv[1], range(first, first + count))
    print(*faults, *(f"{n:6} {reason}" for reason, n in reasons.most_common(25)), sep="\n")
    print(f"{dict(counts)}, and {len(faults)} differ")
    sys.exit(bool(faults))
