"""The cache never serves machine code that was made from other sources than today's."""

import ast
import compileall
import importlib
import shutil
import sys
from pathlib import Path

import numba
import pytest

import gpuforest
from gpuforest.core import jit
from gpuforest.core.jit import plain, stamps

LOOPS = """
from {decorators} import compiled
from sample.near.deep import (  # A comment (with brackets).
    helpers as aids,
)

@compiled
def scaled_first(pair):
    return aids.scaled(pair.first)
"""
SOURCES = {
    "near/deep/helpers.py": (
        "from {decorators} import inlined\n"
        "from ...far import FACTOR\n"
        "scaled = inlined(lambda x: x * FACTOR)\n"
    ),
    "near/loops.py": LOOPS,
    "far/__init__.py": "from sample.far.constants import FACTOR\n",
    "far/constants.py": "FACTOR = 2\n",
    "near/unrelated.py": "SIZE = 2\n",
    "pairs.py": "import collections\nPair = collections.namedtuple('Pair', 'first second')\n",
    "__init__.py": "",
}
HOOKS_OR_PLAIN = [jit.__name__, plain.__name__]


class Sample:
    """A package in which one loop depends on files in several folders."""

    def __init__(self, root, decorators):
        self.root = root
        for name, source in SOURCES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(source.format(decorators=decorators))

    def edit(self, name, old, new):
        (self.root / name).write_text((self.root / name).read_text().replace(old, new))

    def run(self):
        """Return the loop's result in a new process, and whether it came from the cache."""
        for cached in (each for each in vars(stamps).values() if hasattr(each, "cache_clear")):
            cached.cache_clear()
        importlib.invalidate_caches()
        try:
            loop = importlib.import_module("sample.near.loops").scaled_first
            pair = importlib.import_module("sample.pairs").Pair(first=10, second=7)
            return loop(pair), bool(loop.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                del sys.modules[name]


@pytest.fixture
def sample(tmp_path, monkeypatch, decorators):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    return Sample(tmp_path / "sample", decorators)


@pytest.mark.parametrize("decorators", HOOKS_OR_PLAIN)
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        pytest.param(("near/deep/helpers.py", "x *", "x +"), 12, id="function in a subfolder"),
        pytest.param(("far/constants.py", "2", "3"), 30, id="constant of another package"),
        pytest.param(("pairs.py", "first second", "second first"), 20, id="fields of an argument"),
    ],
)
def test_an_edit_that_a_loop_depends_on_compiles_it_again(sample, edit, expected):
    assert [sample.run(), sample.run()] == [(20, False), (20, True)]
    sample.edit(*edit)
    assert [sample.run(), sample.run()] == [(expected, False), (expected, True)]


@pytest.mark.skipif(not jit.is_tested(numba.__version__), reason="the whole package is stamped")
@pytest.mark.parametrize("decorators", [jit.__name__])
def test_an_edit_that_a_loop_cannot_reach_leaves_it_cached(sample):
    assert sample.run() == (20, False)
    sample.edit("near/unrelated.py", "2", "3")
    assert sample.run() == (20, True)


def as_bytecode(package, site):
    shutil.copytree(package, site / package.name)
    compileall.compile_dir(site, legacy=True, quiet=1)
    for source in site.rglob("*.py"):
        source.unlink()
    return site


def as_zip(package, site):
    return shutil.make_archive(site, "zip", package.parent, package.name)


def as_zipped_bytecode(package, site):
    return as_zip(as_bytecode(package, site) / package.name, site)


@pytest.mark.parametrize("decorators", HOOKS_OR_PLAIN)
@pytest.mark.parametrize("build", [as_bytecode, as_zip, as_zipped_bytecode])
def test_a_new_build_without_source_files_is_compiled_again(
    sample, build, decorators, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    has_cache = decorators == jit.__name__ and jit.is_tested(numba.__version__)
    for factor in 2, 3:
        sample.edit("far/constants.py", "2", str(factor))
        monkeypatch.syspath_prepend(build(sample.root, tmp_path / f"site{factor}"))
        assert sample.run() == (10 * factor, False)
        result, is_cached = sample.run()
        assert result == 10 * factor and is_cached >= has_cache


@pytest.mark.parametrize("decorators", [jit.__name__])
def test_a_frozen_program_is_compiled_again_when_it_changes(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "program"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    for contents in "first", "second":
        Path(sys.executable).write_text(contents)
        assert [sample.run(), sample.run()] == [(20, False), (20, True)]


@pytest.mark.skipif(not jit.is_tested(numba.__version__), reason="Numba keeps its own cache")
@pytest.mark.parametrize("decorators", [jit.__name__])
def test_a_cache_serves_a_package_that_was_copied_elsewhere(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    assert sample.run() == (20, False)
    shutil.copytree(sample.root, tmp_path / "elsewhere" / "sample", copy_function=shutil.copy)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    assert sample.run() == (20, True)


def test_every_import_that_python_sees_in_the_package_is_found():
    root = Path(gpuforest.__file__).parent
    files = stamps._files(root)
    assert "gpuforest.core.jit.stamps" in files
    for module, path in files.items():
        expected = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                expected |= {name if name in files else node.module for name in names}
        assert stamps._read(root, module).imports >= expected & files.keys(), module
