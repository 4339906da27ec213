"""Times other libraries' functions on large arrays, with and without `lanewise run`."""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

SCRIPT = Path(__file__).parent / "unedited/library_functions.py"


def results(match, *runner):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results")
        subprocess.check_call([sys.executable, *runner, SCRIPT, path, match])
        return pickle.loads(path.read_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the functions whose names hold this")
    match = parser.parse_args().match
    plain, ours = results(match), results(match, "-m", "lanewise", "run")
    gains = []
    print(f"{'':42}   python (ms)  lanewise run    first call   gain")
    for name, (wanted_time, _, *kind, wanted) in plain.items():
        time, first, *own_kind, given = ours[name]
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-9
        assert kind == own_kind and np.allclose(given, wanted, tolerance, tolerance, True), name
        gains.append(wanted_time / time)
        times = "".join(f"{each * 1e3:14.1f}" for each in (wanted_time, time, first))
        print(f"{name:42}{times}{gains[-1]:7.2f}")
    print(f"geomean {geometric_mean(gains):.2f}, worst {min(gains):.2f}, of {len(gains)}")


if __name__ == "__main__":
    main()
