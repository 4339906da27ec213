"""Times whole scripts under `python` and under `lanewise run`, from start to exit.

It needs xarray, pandas, SciPy and astropy, and writes about 1 GB of inputs to a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def climate(path):
    import xarray as xr

    days = xr.date_range("2020-01-01", periods=730)
    season = 10 * np.sin(np.arange(730) / 58)[:, None, None]
    tas = 285 + season + rng.normal(0, 3, (730, 91, 180))
    axes = {"time": days, "lat": np.linspace(-90, 90, 91), "lon": np.arange(180) * 2.0}
    xr.DataArray(tas, axes, name="tas").to_netcdf(path, engine="scipy")


def frames(path):
    from astropy.io import fits

    path.mkdir()
    levels = {"bias": 100, "dark": 0.1, "flat": 30_000} | {f"light{n}": 900 for n in range(15)}
    for name, level in levels.items():
        frame = rng.normal(level, level / 30, (2048, 2048)).astype(np.float32)
        fits.writeto(path / f"{name}.fits", frame, fits.Header({"EXPTIME": 60.0}))


def recording(path):
    with path.open("wb") as file:
        np.save(file, rng.standard_normal((2_000_000, 64), np.float32))


def trips(path):
    import pandas as pd

    columns = {name: rng.uniform(-60, 60, 5_000_000) for name in ("lat1", "lon1", "lat2", "lon2")}
    pd.DataFrame(columns | {"hours": rng.uniform(1, 20, 5_000_000)}).to_pickle(path)


SCRIPTS = {
    HERE / "unedited/xarray_climatology.py": climate,
    HERE / "unedited/fits_stack.py": frames,
    HERE / "unedited/memmap_statistics.py": recording,
    HERE / "unedited/dataframe_formula.py": trips,
    HERE.parent / "examples/reaction_diffusion.py": None,
    HERE / "unedited/optimiser_callback.py": None,
    HERE / "unedited/plain_python.py": None,
}


def timed(cache, *words):
    start, settings = time.perf_counter(), os.environ | {"LANEWISE_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, *words], env=settings, text=True)
    return time.perf_counter() - start, output


def imports_of(script):
    lines = script.read_text().splitlines()
    return "\n".join(line for line in lines if line.startswith(("import ", "from ")))


def compare(script, arguments):
    run = "-m", "lanewise", "run"
    with tempfile.TemporaryDirectory() as cache:
        cold, _ = timed(cache, *run, script, *arguments)
        commands = [
            (script, *arguments),
            (*run, script, *arguments),
            ("-c", imports_of(script)),
            (*run, "-c", imports_of(script)),
        ]
        rounds = [[timed(cache, *command) for command in commands] for _ in range(3)]
    (plain, wanted), (ours, given), (imports, _), (our_imports, _) = map(
        min, zip(*rounds, strict=True)
    )
    assert given == wanted, (given, wanted)
    beyond = (plain - imports) / (ours - our_imports)
    figures = (f"{each:.2f}" for each in (plain, ours, cold, plain / ours, beyond))
    print("|", " | ".join([script.stem, *figures]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the scripts whose names hold this")
    parser.add_argument("--data", type=Path, help="a folder in which to keep the inputs")
    args = parser.parse_args()
    print("| Script | python (s) | lanewise run (s) | With no cache (s) | Gain | Beyond imports |")
    with tempfile.TemporaryDirectory() as scratch:
        for script, write in SCRIPTS.items():
            path = (args.data or Path(scratch)) / script.stem
            if args.match in script.stem:
                if write and not path.exists():
                    write(path)
                compare(script, [path] if write else [])


if __name__ == "__main__":
    main()
