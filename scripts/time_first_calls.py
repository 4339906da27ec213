"""Times each PyTorch model's first step under both back ends, in new processes with empty caches.

python scripts/time_first_calls.py [part of a case's name]
"""

import os
import subprocess
import sys
import tempfile

from lanewise.cli.bench import tiers

FIRST_STEP = """
import sys, time
from lanewise.cli.bench import tiers
step = tiers.find(*sys.argv[1:3]).prepared(sys.argv[3])
start = time.perf_counter()
step()
print(time.perf_counter() - start)
"""


def seconds(*case):
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its compiled headers in the temporary folder.
        caches = dict.fromkeys(("LANEWISE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        command = [sys.executable, "-c", FIRST_STEP, *case]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


print("| Case | lanewise, s | Inductor, s | Share |\n|---|--:|--:|--:|")
for tier in "graphs", "models":
    for case in tiers.choose(tier, "".join(sys.argv[1:]), only_quick=False):
        ours, theirs = (seconds(tier, case.name, each) for each in ("lanewise", "inductor"))
        print(f"| {case.name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)
