"""Statistics of an array four times larger than its cluster's memory, each within 1 ulp.

Needs `pip install "lanewise[dask]" distributed`.
"""

from fractions import Fraction

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import lanewise as lw

WORKERS = 2
WORKER_MEMORY = 512 << 20
CHUNK = 1 << 22  # elements
CHUNKS = 4 * WORKERS * WORKER_MEMORY // (4 * CHUNK)
BASE, LEVELS = 1000, 4096


def readings(block_id):
    """Stands in for reading a file: a ramp on top of a level that rises with each chunk."""
    ramp = BASE + block_id[0] + np.arange(LEVELS, dtype=np.float32) / LEVELS
    return np.tile(ramp, CHUNK // LEVELS)


def exact_statistics():
    mean = BASE + Fraction(CHUNKS - 1, 2) + Fraction(LEVELS - 1, 2 * LEVELS)
    variance = Fraction(CHUNKS**2 - 1, 12) + Fraction(LEVELS**2 - 1, 12 * LEVELS**2)
    return {"sum": mean * CHUNK * CHUNKS, "mean": mean, "var": variance}


@lw.fuse
def statistics(x):
    return {"sum": lw.sum(x), "mean": lw.mean(x), "var": lw.var(x)}  # one pass over each chunk


def main():
    x = da.map_blocks(readings, chunks=((CHUNK,) * CHUNKS,), meta=np.empty(0, np.float32))
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_MEMORY,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client:
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        print(
            f"{x.nbytes / 2**30:g} GiB of float32: {x.nbytes / sum(limits.values()):g} times "
            f"the memory limit of {len(limits)} workers"
        )
        (results,) = da.compute(statistics(x))
    for name, exact in exact_statistics().items():
        error = abs(Fraction(float(results[name])) - exact) / float(np.spacing(results[name]))
        print(f"{name:>4} {results[name]:<16.9g} off by {error:.2f} ulp")


if __name__ == "__main__":
    main()
