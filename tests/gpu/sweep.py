"""Times a benchmark tier with each tuning constant changed in turn: `sweep.py TIER FILE [EVERY]`.

It adds a line of JSON to FILE for each case that a change reaches, and fails on a wrong answer.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import lanewise as lw
from lanewise.cli.bench import libraries
from lanewise.cli.bench.tiers import TIERS
from lanewise.cli.bench.timers import median_seconds
from lanewise.core.device import Device
from lanewise.native.function import forget_plans
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.targets.contexts import context_of
from lanewise.targets.cuda import nvrtc
from lanewise.targets.simt import tuning
from lanewise.targets.simt.planner import plan

DEFAULTS = {name: value for name, value in vars(tuning).items() if name.isupper()}
# The others are halved and doubled.
CANDIDATES = {
    "THREADS": [64, 128],
    "REGISTERS": [32, 40, 128],
    "BYTES_IN_FLIGHT": [16, 64, 128],
    "TABLE_BYTES": [0, 8 << 10],  # 0 always sorts
    "FEW_TILES": [1, 128],
    "SLOTS_PER_ROW": [1],
}
BUDGET = 0.01  # seconds for each timing


def variants():
    for name, default in DEFAULTS.items():
        for value in CANDIDATES.get(name, [default // 2, default * 2]):
            yield name, value


def launches_of(call):
    program = intercepted(lambda *made: lowered_as_it_is(*made).scheduled(), call)
    return [(x.source, x.blocks, x.constants, tuning.REGISTERS) for x in plan(program).launches]


def measure(library, calls):
    """Compile the calls' kernels on all cores, and then give each one's result and seconds."""
    context = context_of(library.device)
    context._kernels.clear()
    forget_plans()
    sources = {source for call in calls.values() for source, *_ in launches_of(call)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(nvrtc.cached_code, sources, repeat(context.arch)))
    for name, call in calls.items():
        yield name, call(), median_seconds(call, library.clock, BUDGET)


def main(tier, path, every="1"):
    library = libraries.load("lanewise", Device("cuda"))
    cases = {case.name: case for case in TIERS[tier].cases if "increment" not in case.name}
    calls = {name: library.bind(case, "lanewise", case.draw()) for name, case in cases.items()}
    usual = {name: launches_of(call) for name, call in calls.items()}
    baseline = {name: (result, seconds) for name, result, seconds in measure(library, calls)}
    all_right = True
    for constant, value in list(variants())[:: int(every)]:
        setattr(tuning, constant, value)
        reached = {name: call for name, call in calls.items() if launches_of(call) != usual[name]}
        if not reached:
            print(f"reaches no case  {constant}={value}", flush=True)
        for name, result, seconds in measure(library, reached):
            want, usual_seconds = baseline[name]
            tolerance = {None: 0, "float32": 1e-6}.get(cases[name].rounded, 1e-2)
            all_right &= (is_right := bool(lw.allclose(result, want, tolerance, 0)))
            row = {"constant": constant, "value": value, "case": name, "is_right": is_right}
            row |= {"seconds": seconds, "times_usual": seconds / usual_seconds}
            with open(path, "a") as file:
                print(json.dumps(row), file=file)
            verdict = f"{seconds / usual_seconds:5.2f}x the time" if is_right else "WRONG"
            print(f"{verdict}  {constant}={value}  {name}", flush=True)
        setattr(tuning, constant, DEFAULTS[constant])
    return not all_right


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
