"""Probe the named platforms, or all of them, and compare their bits with this interpreter's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from installation import ARM, LINUX, PLATFORMS, PROJECT, WINDOWS

PROBE = Path(__file__).with_name("probe.py")
CHECKS = {
    LINUX: ("interrupts", "bits", "concurrency"),
    WINDOWS: ("interrupts", "accelerated", "bits", "concurrency", "kit"),
    ARM: ("bits", "concurrency", "kit"),  # an emulator takes a second for each compile
}
# Both front ends read bytecode, which each Python changes.
FRONT_ENDS = [
    PROJECT / "tests" / name
    for name in ("acceleration", "engine/test_fusion_state.py", "engine/test_fusion_semantics.py")
]


def probed(command, settings, shared=None):
    """Its kernels compile cold, unless it is given a cache."""
    with tempfile.TemporaryDirectory() as cache:
        settings = settings | {"LANEWISE_CACHE_DIR": shared or cache, "LANEWISE_NUM_THREADS": "3"}
        # Wine needs pipes for all three streams.
        done = subprocess.run(
            command, env=settings, input="", text=True, capture_output=True, timeout=3600
        )
    if done.returncode:
        raise ChildProcessError(f"exit status {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)


def front_end_tests(platform, cache):
    """Each Python has bytecode of its own, and each NumPy some rules. They share their kernels."""
    command, settings = platform.command(
        *("-m", "pytest", "--quiet", "-p", "no:cacheprovider", *FRONT_ENDS),
        f"--ignore={FRONT_ENDS[0] / 'test_array_api.py'}",  # which needs SciPy, and no bytecode
    )
    settings |= {"LANEWISE_CACHE_DIR": cache}
    done = subprocess.run(command, env=settings, text=True, capture_output=True, timeout=3600)
    if done.returncode:
        raise ChildProcessError(f"exit status {done.returncode}\n{done.stdout}{done.stderr}")


def passes(platform, reference, cache):
    checks, start = list(CHECKS[platform.system]), time.monotonic()
    try:
        found = probed(*platform.command(PROBE, *checks))
        if platform.system is LINUX:
            probed(*platform.command(PROBE, "kit"), cache)
            front_end_tests(platform, cache)
            checks += "kit", "the tests of accelerate and fuse"
    except ChildProcessError as error:
        print(f"{platform.name}: FAILED with {error}", flush=True)
        return False
    differing = [call for call, digest in reference.items() if found["bits"][call] != digest]
    verdict = f"OTHER BITS for {', '.join(differing)}" if differing else "the same bits"
    print(
        f"{platform.name} ({found['description']}): {verdict}; passed {', '.join(checks)} "
        f"in {time.monotonic() - start:.0f} s",
        flush=True,
    )
    return not differing


def main(names):
    known = {platform.name: platform for platform in PLATFORMS}
    if not known.keys() >= set(names):
        sys.exit(f"the platforms are {', '.join(known)}")
    chosen = [known[name] for name in names or known]
    for platform in chosen:
        platform.install()
    reference = probed([sys.executable, PROBE, "bits"], os.environ)["bits"]
    with tempfile.TemporaryDirectory() as own, ThreadPoolExecutor(os.cpu_count()) as pool:
        cache = os.environ.get("LANEWISE_CACHE_DIR", own)  # which `make test` may have filled
        verdicts = list(pool.map(lambda each: passes(each, reference, cache), chosen))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
