"""A compiled loop works whatever has happened to Numba's cache."""

import errno
import functools
import gc
import importlib.util
import os
import shutil
import signal
import sys
import tempfile
import threading
import time

import numba
import pytest
from numba.extending import intrinsic

from gpuforest.core import jit
from gpuforest.core.jit import cache_files, compiled

if not jit.is_tested(numba.__version__):
    pytest.skip("this version of Numba keeps its own cache", allow_module_level=True)

SOURCE = """
from gpuforest.core.jit import compiled

@compiled
def twice(x):
    return x * 2
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives the loop as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    monkeypatch.setattr(cache_files, "_user_cache", lambda: tmp_path / "home")
    (tmp_path / "loops.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "loops", module)
        spec.loader.exec_module(module)
        return module.twice

    return load


def is_cached(loop):
    assert loop(21) == 42
    return bool(loop.stats.cache_hits)


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "cut short": lambda data: data[: len(data) // 2],
    "another pickle": lambda data: b"\x80\x04K\x01.",
    "a name": lambda data: data.replace(b"loops", b"lo/ps"),
    "a bit": lambda data: flip(data, len(data) // 4),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(fresh, tmp_path, damage):
    assert [is_cached(fresh()) for _ in range(2)] == [False, True]
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_cached(fresh()) for _ in range(2)] == [False, True]


def test_a_full_disk_costs_only_the_cache(fresh, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    assert [is_cached(fresh()) for _ in range(2)] == [False, False]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_the_code_for_other_types_is_not_run_under_a_wrong_name(fresh, tmp_path):
    assert (fresh()(1), fresh()(0.25)) == (2, 0.5)
    first, second = tmp_path.rglob("*.nbc")
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert (fresh()(1), fresh()(0.25)) == (2, 0.5)


def test_a_read_only_cache_serves_and_new_entries_go_to_the_next_folder(
    fresh, tmp_path, monkeypatch
):
    assert not is_cached(fresh())

    def refusing(dir, original=tempfile.TemporaryFile):  # Permissions would not stop root.
        if dir.is_relative_to(tmp_path / "cache"):
            raise OSError(errno.EROFS, "Read-only file system")
        return original(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)
    assert is_cached(fresh())
    for n_hits in 0, 1:
        assert (loop := fresh())(0.25) == 0.5 and len(loop.stats.cache_hits) == n_hits
    assert [len(list((tmp_path / name).rglob("*.nbc"))) for name in ("cache", "home")] == [1, 1]


def test_an_empty_folder_that_the_user_names_hides_every_other_cache(fresh, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert [is_cached(fresh()) for _ in range(2)] == [False, True]
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert not is_cached(fresh())


def test_a_folder_that_has_become_a_file_is_no_obstacle(fresh, tmp_path):
    loop = fresh()
    assert loop(0.25) == 0.5
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert not is_cached(loop)


@pytest.mark.parametrize("was_enabled", [True, False])
def test_compiling_pauses_the_collector_and_leaves_it_as_it_was(was_enabled):
    seen = []

    @intrinsic
    def note(_):
        seen.append(gc.isenabled())
        raise ZeroDivisionError

    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError):
            compiled(lambda: note())()
        assert set(seen) == {False} and gc.isenabled() == was_enabled
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork on this system.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_compile_after_a_fork_while_another_thread_compiles(fresh, monkeypatch):
    has_begun, has_forked, loop = threading.Event(), threading.Event(), fresh()

    @intrinsic
    def dawdle(_):
        if not has_begun.is_set():
            has_begun.set()
            time.sleep(0.2)
        return numba.void(), lambda *_: None

    class Model:
        def __init__(self, compute):
            self.compute = compute

        @functools.cached_property
        def result(self):
            result = self.compute()
            has_forked.wait(60)
            return result

    monkeypatch.setattr(cache_files, "Model", Model, raising=False)  # As one of the package's own.
    slow = compiled(eval("lambda: dawdle()", {"dawdle": dawdle, "__name__": "loops"}))
    thread = threading.Thread(target=lambda: Model(slow).result)
    thread.start()
    assert has_begun.wait(60)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            has_forked.set()
            os._exit(0 if Model(lambda: loop(21)).result == 42 and gc.isenabled() else 1)
        finally:
            os._exit(2)
    has_forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
