"""A compiled loop works whatever has happened to Numba's cache."""

import errno
import gc
import importlib.util
import os
import shutil
import sys

import numba
import pytest
from numba.extending import intrinsic

from gpuforest.core import jit
from gpuforest.core.jit import compiled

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
    "a bit": lambda data: flip(data, len(data) // 4 if len(data) > 5000 else 0),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(fresh, tmp_path, suffix, damage):
    assert [is_cached(fresh()) for _ in range(2)] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_cached(fresh()) for _ in range(2)] == [False, True]


def fill_disk(monkeypatch, suffix):
    def replace(source, target, original=os.replace):
        if str(target).endswith(suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        original(source, target)

    monkeypatch.setattr(os, "replace", replace)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_full_disk_costs_only_the_cache(fresh, tmp_path, monkeypatch, suffix):
    fill_disk(monkeypatch, suffix)
    assert [is_cached(fresh()) for _ in range(2)] == [False, False]
    assert not list(tmp_path.rglob("*.tmp.*"))


def test_an_index_that_leads_to_the_code_for_other_types_is_not_followed(
    fresh, tmp_path, monkeypatch
):
    assert not is_cached(fresh())
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    fill_disk(monkeypatch, "nbc")
    assert [fresh()(0.25) for _ in range(2)] == [0.5, 0.5]


def test_a_folder_that_has_become_a_file_is_no_obstacle(fresh, tmp_path):
    loop = fresh()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert not is_cached(loop)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_once_of_a_compilation(fresh, is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for n_lines in int(is_terminal), 0:  # The second time, both are cached.
        jit.hooks._say_compiling.cache_clear()
        loop = fresh()
        assert (loop(1), loop(1.5)) == (2, 3)
        assert capsys.readouterr().err.count("gpuforest is compiling") == n_lines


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
