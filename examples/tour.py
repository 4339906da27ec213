"""A tour of lanewise: the core operators, a sum that NumPy gets wrong, and fusion."""

import numpy as np

import lanewise as lw


def show(call, result, expected):
    """Print a result on one line, having checked it."""
    np.testing.assert_array_equal(result, expected)
    print(f"  {call:52}{np.asarray(result).tolist()}")


print(
    "The core operators take NumPy arrays and give NumPy arrays. With x = [[1, 2, 3], [4, 5, 6]]:"
)
x = np.array([[1, 2, 3], [4, 5, 6]], np.int32)
show("lw.sum(x, axis=0)", lw.sum(x, axis=0), [5, 7, 9])
show("lw.flip(x, axis=1)", lw.flip(x, axis=1), [[3, 2, 1], [6, 5, 4]])
for compare, expected in [
    (lw.equal, [False, True, False]),
    (lw.not_equal, [True, False, True]),
    (lw.less_than, [True, False, False]),
    (lw.less_equal, [True, True, False]),
    (lw.greater_than, [False, False, True]),
    (lw.greater_equal, [False, True, True]),
]:
    show(f"lw.{compare.__name__}(x[0], 2)", compare(x[0], 2), expected)
show("lw.increment(np.array([41]))", lw.increment(np.array([41])), [42])

print("\nWith duplicates, scatter keeps the last update, or zeroes the row and adds them all:")
base, index, updates = [10, 10], [0, 0], [1, 2]
show("lw.scatter([10, 10], [0, 0], [1, 2])", lw.scatter(base, index, updates), [2, 10])
show("lw.scatter(..., overwrite=False)", lw.scatter(base, index, updates, False), [3, 10])
show("lw.index_add(...), which keeps the old row", lw.index_add(base, index, updates), [13, 10])

print("\nA bad index is an error, and nothing is written:")
try:
    lw.scatter(x, [0, 7], -x, out=x)
except lw.OutOfRangeError as error:
    print(f"  {error}")
show("x", x, [[1, 2, 3], [4, 5, 6]])

rows = 2**24 + 2**20
ones = np.ones((rows, 2), np.float32)
print(f"\nSums accumulate wider than they store. Two columns of {rows} float32 ones:")
print(f"  {'np.sum(ones, axis=0)':52}{np.sum(ones, axis=0).tolist()}")
show("lw.sum(ones, axis=0)", lw.sum(ones, axis=0), [rows, rows])

print("\nThe bits of a result do not depend on the number of threads:")
noise = np.random.default_rng(0).standard_normal(1 << 22, np.float32)
first = lw.sum(noise)
for threads in (1, 2, 8):
    lw.set_num_threads(threads)
    show(f"lw.set_num_threads({threads}); lw.sum(noise)", lw.sum(noise), first)


@lw.fuse
def outliers(values, limit):
    return lw.sum(lw.abs(values) > limit)


print("\nlw.fuse runs a chain of operators in one pass, with no array in between:")
show("lw.sum(lw.abs(noise) > 3.0), fused", outliers(noise, 3.0), np.sum(np.abs(noise) > 3.0))
show("lw.explain(outliers, noise, 3.0).passes", lw.explain(outliers, noise, 3.0).passes, 1)
print()
