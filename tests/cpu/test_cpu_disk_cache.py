"""The kernel cache is disposable: whatever state it is in, the answer is right."""

import errno
import os
import stat

import pytest
from cpu_support import output_of, python

from lanewise.system import disk_cache

SUM = "print(lw.sum(np.arange(100, dtype='f2')))"
ANSWER = python("print(np.float16(4950))")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def must_not_build():
    raise AssertionError("the entry was not reused")


def test_cold_processes_share_a_cache_that_the_next_one_compiles_nothing_for(folder):
    processes = [python(SUM, wait=False) for _ in range(3)]
    assert [output_of(process) for process in processes] == [ANSWER] * 3
    no_compiler = "from lanewise.jit import loader; del loader._optimised; "
    assert python(no_compiler + SUM) == ANSWER
    before = set(folder.iterdir())
    assert python(SUM, LANEWISE_CPU="baseline") == ANSWER
    assert len(set(folder.iterdir()) - before) == len(before)  # another processor's are its own


def test_damaged_machine_code_is_never_run(folder):
    python(SUM)
    paths = list(folder.iterdir())
    assert paths
    for path in paths:
        stored = path.read_bytes()
        path.write_bytes(stored[:200] + b"\xcc" * (len(stored) - 200))
    assert python(SUM) == ANSWER


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"!", lambda data: data[::-1]],
    ids=["emptied", "truncated", "extended", "altered"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    disk_cache.fetch("kernel", lambda: b"old code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.fetch("kernel", lambda: b"new code") == b"new code"
    assert disk_cache.fetch("kernel", must_not_build) == b"new code"


def test_an_entry_under_anothers_name_is_not_used(folder):
    disk_cache.fetch("first", lambda: b"1"), disk_cache.fetch("second", lambda: b"2")
    one, other = folder.iterdir()
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    assert disk_cache.fetch("first", lambda: b"again") == b"again"


def test_the_cache_is_private_and_unused_where_others_can_write(folder):
    disk_cache.fetch("kernel", lambda: b"code")
    assert all(
        stat.S_IMODE(each.stat().st_mode) & 0o077 == 0 for each in (folder, *folder.iterdir())
    )
    folder.chmod(0o777)
    assert disk_cache.fetch("kernel", lambda: b"fresh") == b"fresh"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def test_a_disk_that_refuses_writes_only_costs_a_compile(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert disk_cache.fetch("kernel", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_a_file_in_the_folders_place_only_costs_a_compile(folder):
    folder.write_text("not a folder")
    assert python(SUM) == ANSWER and folder.read_text() == "not a folder"


def test_the_cache_is_capped_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "CAPACITY_BYTES", 20_000)
    folder.mkdir(0o700)
    (folder / "notes.kernel").write_text("mine")
    for number in range(1000):
        disk_cache.fetch(str(number), lambda: bytes(1000))
    assert len(disk_cache.entries()) < 150 and (folder / "notes.kernel").read_text() == "mine"
