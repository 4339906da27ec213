"""Runs a script under `python` and under `lanewise run`, and then shows its profile."""

import subprocess
import sys
import time
from pathlib import Path

script = sys.argv[1:] or [str(Path(__file__).with_name("reaction_diffusion.py")), "--steps", "50"]
RUN = "-m", "lanewise", "run"


def timed(title, *runner):
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *runner, *script], text=True)
    print(f"{title:28}{time.perf_counter() - start:5.2f} s   {output.strip()}", flush=True)
    return output


print(*script)
plain = timed("python")
assert timed("lanewise run", *RUN) == plain
assert timed("lanewise run, once more", *RUN) == plain
print(flush=True)
subprocess.run([sys.executable, *RUN, "--profile", *script], stdout=subprocess.DEVNULL, check=True)
print()
