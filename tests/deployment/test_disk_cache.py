"""The kernel cache saves every compile of a second process, and no state of it gives a wrong answer."""

import ctypes
import os
import shutil
import sys
from dataclasses import replace

import fresh
import pytest

from stridewise.codegen import Module, disk, emit
from stridewise.codegen.target import available
from stridewise.runtime import link

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX users, modes and limits")

JOB = """
    def layer(x, w):
        s = np.ascontiguousarray(x.T) @ w
        e = np.exp(s - s.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    x, w = np.random.default_rng(0).random((2, 200, 200))
    np.testing.assert_allclose(sw.jit(layer, strict=True)(x, w), layer(x, w), rtol=1e-9)
    print(sw.stats().compiles, sw.stats().disk_hits)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def is_loaded(number, target=None):
    """Link a function that returns `number`, check that it does, and tell whether it came from the disk."""
    module = Module(target or available()[0])
    module.function("answer").ret(number)
    library = link.Library(module)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["answer"])() == number
    return library.from_disk


def entry_of(number, folder):
    before = files(folder)
    assert not is_loaded(number) and is_loaded(number)
    [entry] = files(folder) - before
    return entry


def test_eight_processes_fill_it_at_once_and_the_next_compiles_nothing(folder):
    results = [fresh.finish(process) for process in [fresh.start(JOB, PYTHONHASHSEED=seed) for seed in range(8)]]
    assert [done.stderr for done in results] == [""] * 8
    [kernels] = {sum(map(int, done.stdout.split())) for done in results}
    assert kernels > 0 and not any(path.suffix for path in files(folder))

    no_llvm = "from stridewise.codegen import emit; emit._LlvmContext = None"  # nor for the runtime itself
    assert fresh.output(no_llvm, JOB, STRIDEWISE_NUM_THREADS=5) == f"0 {kernels}"


def test_the_key_has_the_code_the_features_and_llvm(monkeypatch):
    least = available()[0]
    assert not is_loaded(1) and is_loaded(1)
    assert not is_loaded(2)
    assert not is_loaded(1, replace(least, features=least.features | {"crc32" if least.has("sse2") else "crc"}))
    monkeypatch.setattr(emit, "PASSES", ())
    assert not is_loaded(1)
    monkeypatch.setattr(emit, "LLVM_VERSION", "99.0.0")
    assert not is_loaded(1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: bytes(len(data)),
        lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
    ],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    entry = entry_of(1, folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert not is_loaded(1) and is_loaded(1)


def test_an_entry_under_another_name_is_not_loaded(folder):
    shutil.copy(entry_of(1, folder), entry_of(2, folder))
    assert not is_loaded(2)


@posix
def test_only_plain_files_are_read(folder, tmp_path):
    entry = entry_of(1, folder)
    entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    assert not is_loaded(1)
    entry.unlink()
    os.mkfifo(entry, 0o600)
    assert not is_loaded(1) and is_loaded(1)


@posix
def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        entry_of(1, folder)
    finally:
        os.umask(before)
    assert not any(path.stat().st_mode & 0o077 for path in folder.rglob("*"))


@posix
@pytest.mark.parametrize("mode", [0o020, 0o002])
@pytest.mark.parametrize("levels_up", range(3))
def test_what_others_may_write_is_not_loaded(folder, levels_up, mode):
    entry = entry_of(1, folder)
    path = [entry, *entry.parents][levels_up]
    path.chmod(path.stat().st_mode | mode)
    assert not is_loaded(1)


@posix
def test_what_another_user_owns_is_not_loaded(folder):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(entry_of(1, folder), 12345, -1)
    assert not is_loaded(1)


@posix
def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    killed = fresh.run(limit, "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)", JOB, PYTHONDONTWRITEBYTECODE=1)
    [draft] = files(folder)
    assert killed.returncode < 0 and draft.suffix and draft.stat().st_size == 1000
    assert fresh.output(JOB).endswith(" 0")


@posix
def test_a_full_disk_leaves_nothing_half_written(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert fresh.output(limit, JOB, PYTHONDONTWRITEBYTECODE=1).endswith(" 0")
    assert not files(folder)


def test_a_read_only_disk_is_still_read(folder, monkeypatch):
    entry_of(1, folder)
    real_open = os.open

    def refuse(*args, **kwargs):  # modes would not stop root
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(
        os, "open", lambda path, flags, *rest: refuse() if flags & os.O_CREAT else real_open(path, flags)
    )
    for name in ("mkdir", "utime", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    assert is_loaded(1) and not is_loaded(2) and not is_loaded(2)


def test_the_null_device_turns_it_off(monkeypatch):
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", os.devnull)
    assert not is_loaded(1) and not is_loaded(1)


def test_it_keeps_within_its_limit_and_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(disk, "SHELVES", 1)
    monkeypatch.setattr(disk, "LIMIT", 3 * disk.BLOCK)
    for number in range(3):
        os.utime(entry_of(number, folder), (number, number))
    (folder / "notes.txt").write_text("not ours")
    assert is_loaded(0) and not is_loaded(3)
    assert len(files(folder)) == 4 and (folder / "notes.txt").exists()
    assert is_loaded(0) and is_loaded(2) and not is_loaded(1)


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
def test_its_default_place_is_the_users_cache(tmp_path):
    fresh.output("sw.jit(np.negative)(np.ones(9))", STRIDEWISE_CACHE_DIR=None, XDG_CACHE_HOME=tmp_path)
    assert files(tmp_path / "stridewise")
