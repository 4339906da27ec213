"""The cache of freed blocks behind every allocator."""

import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lanewise as lw
from lanewise.system.pool import BlockPool, size_class


class Block:
    def __init__(self, size):
        self.size = size


class Heap:
    """Holds 10,000 bytes, and a block is free once it is dropped."""

    def __init__(self):
        self.blocks = weakref.WeakSet()

    def __call__(self, size):
        if size + sum(block.size for block in self.blocks) > 10_000:
            raise lw.OutOfMemoryError("full")
        self.blocks.add(block := Block(size))
        return block


@given(st.integers(0, 1 << 50))
def test_a_size_class_wastes_at_most_an_eighth(nbytes):
    assert nbytes <= size_class(nbytes) <= nbytes + max(nbytes // 8, 512)


def test_the_oldest_blocks_go_when_the_cap_is_passed():
    pool, blocks = BlockPool(Block, 2500), [Block(1000) for _ in range(3)]
    for block in blocks:
        pool.give_back(1000, block)
    pool.give_back(3000, Block(3000))
    assert pool.idle_bytes == 2000
    assert [pool.take(1000), pool.take(1000)] == blocks[:0:-1]
    assert pool.take(1000) not in blocks


def test_every_idle_block_is_freed_before_the_retry():
    pool = BlockPool(Heap(), 10_000)
    for size in (3000, 4000):
        pool.give_back(size, pool.take(size))
    whole = pool.take(10_000)
    with pytest.raises(lw.OutOfMemoryError):
        pool.take(1)
    assert whole.size == 10_000


def test_garbage_is_collected_before_the_retry():
    pool = BlockPool(Heap(), 10_000)
    cycle = [pool.take(8000)]
    cycle.append(cycle)
    del cycle
    assert pool.take(9000).size == 9000
