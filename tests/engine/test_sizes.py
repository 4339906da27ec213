"""Sizes agree with Python's ints, and so does the native interpreter wherever the guards hold."""

import math
import operator
import random
import struct

import numpy as np
import pytest

from lanewise.core.dtypes import REALS
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.formula import LEAST, MOST
from lanewise.core.scalars import encode
from lanewise.core.sizes import Sizes, larger, smaller
from lanewise.core.slicing import basic_index
from lanewise.lower.scalars import HostProgram
from lanewise.native import builtins
from lanewise.runtime.plans import pack_words

STEPS = [
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, smaller, larger),
    *(min, max),  # which compare, and so guard
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: a << b if 0 <= b < 70 else a >> 3,
    lambda a, b: abs(a) - b.bit_length(),
    lambda a, b: -a if a == b else b,
    lambda a, b: a if a != 1 and a >= b else b,
    lambda a, b: b + len(range(smaller(abs(a), 3))),  # which pins
    lambda a, b: a if a < math.inf and b > 0.5 else b,
    lambda a, b: a if a * b < 1 << 64 else b,
]
EDGES = [0, 1, -1, 2, 63, 64, 1 << 31, 1 << 32, 1 << 62, MOST, LEAST, LEAST + 1]


def number(draw):
    return draw.choice(EDGES) if draw.random() < 0.15 else draw.randint(-6, 40)


def filled(sizes, words, inputs):
    answer = builtins().filled(sizes.formula(words), pack_words(inputs))
    return None if answer is None else list(struct.unpack(f"{len(words)}q", answer))


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_gives_pythons_answer_or_none(seed, soak):
    draw, served = random.Random(seed), 0
    for _ in range(20_000 if soak else 500):
        constants = [number(draw), 1 << 70]
        program = [(draw.choice(STEPS), draw.random(), draw.random()) for _ in range(6)]

        def run(inputs, constants=constants, program=program):
            values = [*inputs, *constants]
            for step, a, b in program:
                values.append(step(values[int(a * len(values))], values[int(b * len(values))]))
            return [value for value in values if LEAST <= value <= MOST]

        sizes = Sizes(first := [number(draw) for _ in range(3)])
        words = run(list(map(sizes.take, first)))
        assert filled(sizes, words, first) == run(first)
        for _ in range(20):
            inputs = [number(draw) if draw.random() < 0.4 else each for each in first]
            answer = filled(sizes, words, inputs)
            assert answer is None or answer == run(inputs)
            served += answer is not None and inputs != first
    assert served > 2000


def test_a_slice_is_pythons_and_pins_nothing():
    draw = random.Random(0)
    for _ in range(3000):
        extent = draw.randrange(9)
        bounds = [draw.choice([None, draw.randint(-11, 11)]) for _ in range(2)]
        step = draw.choice([None, 1, 2, 3, -1, -2])
        sizes = Sizes(values := [*(bound for bound in bounds if bound is not None), extent])
        key = slice(*(None if bound is None else sizes.take(bound) for bound in bounds), step)
        window = basic_index((sizes.take(extent, least=0),), key)
        count, start = filled(sizes, [*window.shape, *window.starts], values)
        wanted = range(extent)[slice(*bounds, step)]
        assert (count, start) == (len(wanted), wanted.start if wanted else 0)
    sizes = Sizes([100, 5, -7])
    window = basic_index((sizes.take(100),), slice(sizes.take(5), sizes.take(-7)))
    assert filled(sizes, [*window.shape, *window.starts], [70, 11, -1]) == [58, 11]


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_a_float_is_encoded_natively_as_python_does_it(dtype):
    host = HostProgram()
    host.scalar_for(host.add(encode, (host.argument(0, float), dtype), object, "test"))
    rng = np.random.default_rng(0)
    halves = np.arange(0, 1 << 16, 7, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = halves.astype(float) + np.spacing(halves).astype(float) / 2
        wide = np.ldexp(rng.integers(-512, 512, 3000), rng.integers(-160, 130, 3000))
        near = np.concatenate([ties, wide, [dtype.min, dtype.max, dtype.min - 1, dtype.max + 1]])
        values = [
            np.nextafter(near.astype(float), to) for to in (-np.inf, near.astype(float), np.inf)
        ]
    formula, answered = host.formula(), 0
    for value in [*np.concatenate(values).tolist(), math.nan, -math.nan, math.inf, -0.0, 5e-324]:
        answer = builtins().filled(formula, struct.pack("d", value))
        try:
            assert answer in (None, pack_words([encode(value, dtype)])), value
        except InvalidArgumentError:
            assert answer is None, value
        answered += answer is not None
    assert answered > 10_000
