"""The package works once it is installed, away from the checkout.

The slow tests download the required dependencies, and compile the CPU's loops from nothing.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import gpuforest
from gpuforest.backends.cuda.runtime import sources

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
ON_COLAB = "numba==0.61.2", "numpy==2.1.3", "scikit-learn==1.6.1"
# The tests of what leans most on Numba's, NumPy's and scikit-learn's versions.
BOUND_TO_VERSIONS = "core/jit/test_*", "test_pinned", "io/test_export", "estimators/test_sklearn_*"

USE = """
import json, sys
from importlib.util import find_spec

import numpy as np
from numba.core import event

import gpuforest
from gpuforest.backends.cuda.runtime import sources

event.register("numba:compile", compilations := event.RecordingListener())
X = np.random.default_rng(0).random((2000, 4), np.float32)
y = X[:, 0] * X[:, 1]
model = gpuforest.RandomForestRegressor(10, random_state=0).fit(X[:1500], y[:1500])
model.save("model.gpuforest")
loaded = gpuforest.load("model.gpuforest")
assert np.array_equal(loaded.predict(X), model.predict(X))
assert loaded.score(X[1500:], y[1500:]) > 0.95
found = {
    "has_compiled": bool(compilations.buffer),
    "predictions": model.predict(X).tolist(),
    "package": gpuforest.__file__,
    "folder": str(sources.directory()),
    "kernels": sources.files(),
    "optional": [name for name in ("cupy", "dask", "matplotlib", "pandas") if find_spec(name)],
}
json.dump(found, sys.stdout)
"""


def run(*command, cwd, **variables):
    """What the command prints. It inherits no setting of Python, Numba or Git."""
    prefixes = "PYTHON", "NUMBA_", "GIT_"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    environment |= {key: str(value) for key, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(python, *arguments):
    run(python, "-m", "pip", "--quiet", *arguments, cwd=python.parent)


def use(python, home, cwd, **variables):
    """Fit, predict, save and load with the copy of the package under `home`."""
    return checked(run(python, "-W", "error::UserWarning", "-c", USE, cwd=cwd, **variables), home)


def checked(printed, home):
    """What USE has found, which must be a whole package under `home`."""
    found = json.loads(printed)
    for path in found["package"], found["folder"]:
        assert Path(path).resolve().is_relative_to(home.resolve())
    assert found["kernels"] == sources.files()
    return found


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy to build from, since a build leaves files behind and reuses stale ones."""
    copy = tmp_path_factory.mktemp("project")
    for name in "gpuforest", "kernels":
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, copy)
    return copy


def new_environment(folder, interpreter=sys.executable):
    run(interpreter, "-m", "venv", folder, cwd=folder)
    return folder / ("Scripts" if os.name == "nt" else "bin") / "python"


@pytest.fixture(scope="module")
def python(project, tmp_path_factory):
    """The interpreter of a new environment that holds the wheel and what that requires."""
    python = new_environment(tmp_path_factory.mktemp("environment"))
    pip(python, "wheel", "--no-deps", "--wheel-dir", project / "dist", project)
    pip(python, "install", *project.glob("dist/*.whl"))
    return python


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The predictions of USE in the checkout."""
    cache = {"NUMBA_CACHE_DIR": os.environ.get("NUMBA_CACHE_DIR", "")}
    folder = tmp_path_factory.mktemp("checkout")
    return use(sys.executable, ROOT, folder, PYTHONPATH=ROOT, **cache)["predictions"]


def newest_python():
    """The newest interpreter on the path that starts, or else this one."""
    for minor in range(14, sys.version_info.minor, -1):
        path = shutil.which(f"python3.{minor}")
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    return sys.executable


def run_tests(python, *patterns):
    """Run these files of tests on the checkout in another environment."""
    files = [path for pattern in patterns for path in sorted(ROOT.glob(f"tests/{pattern}.py"))]
    assert len(files) >= len(patterns)
    options = "-q", "-x", "-p", "no:cacheprovider", "-m", "not emulated and not gpu"
    cache = python.parents[1] / "numba"
    run(python, "-m", "pytest", *options, *files, cwd=ROOT, NUMBA_CACHE_DIR=cache)


def test_every_package_is_listed_for_the_wheel():
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("gpuforest/**/*.py")}
    expected = {".".join(folder.parts) for folder in folders} | {"gpuforest.kernels"}
    expected |= {
        ".".join(("gpuforest", *path.parent.relative_to(ROOT).parts))
        for path in ROOT.glob("kernels/**/*.cu*")
    }
    assert set(SETTINGS["tool"]["setuptools"]["packages"]) == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="The oldest versions have no wheels here.")
@pytest.mark.parametrize("optional", ["lowest", "newest"])
def test_the_lowest_allowed_versions_work(optional, tmp_path):
    extras = SETTINGS["project"]["optional-dependencies"]
    floors = [x for name in ("dask", "plot", "demo", "test") for x in extras[name] if ">=" in x]
    pinned = SETTINGS["project"]["dependencies"] + (floors if optional == "lowest" else [])
    python = new_environment(tmp_path)
    pins = [requirement.replace(">=", "==") for requirement in pinned]
    pip(python, "install", "--only-binary", ":all:", *pins, *floors, "pytest")
    run_tests(python, "tables/test_*", "dask/test_dask", "test_plot")
    if optional == "lowest":
        run_tests(python, *BOUND_TO_VERSIONS)


@pytest.mark.slow
def test_the_newest_versions_work(tmp_path):
    python = new_environment(tmp_path, newest_python())
    wanted = *SETTINGS["project"]["dependencies"], "dask[complete]", "polars", "pytest"
    pip(python, "install", "--only-binary", ":all:", *wanted)
    run_tests(python, "tables/test_*", *BOUND_TO_VERSIONS)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="These versions have no wheels here.")
def test_an_install_on_colab_upgrades_nothing(project, expected, tmp_path):
    python = new_environment(tmp_path)
    pip(python, "install", "--only-binary", ":all:", *ON_COLAB)
    pip(python, "install", project)
    assert set(run(python, "-m", "pip", "freeze", cwd=tmp_path).split()) >= set(ON_COLAB)
    assert use(python, tmp_path, tmp_path)["predictions"] == expected


@pytest.mark.slow
def test_the_wheel_works_with_only_its_required_dependencies(python, tmp_path):
    assert use(python, python.parents[1], tmp_path)["optional"] == []
    report = run(python, "-m", "gpuforest", "check", cwd=tmp_path)
    assert "CuPy: not available" in report
    assert "The CPU passed all" in report


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="Git is not installed.")
def test_an_install_from_a_git_url_works(project, python, tmp_path):
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]:
        run("git", *command, cwd=project)
    site = tmp_path / "site"
    pip(python, "install", "--no-deps", "--target", site, f"git+{project.as_uri()}")
    use(python, site, tmp_path, PYTHONPATH=site)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows does not take its cache folder from HOME.")
def test_an_install_with_nowhere_to_cache_works(project, python, tmp_path):
    site, not_a_folder = tmp_path / "site", tmp_path / "file"
    wheels = project.glob("dist/*.whl")
    pip(python, "install", "--no-deps", "--no-compile", "--target", site, *wheels)
    # Permissions would not stop root, but nobody can make a folder where a file is.
    for path in not_a_folder, *(path.parent / "__pycache__" for path in site.rglob("*.py")):
        path.touch()
    before = set(tmp_path.rglob("*"))
    use(python, site, tmp_path, PYTHONPATH=site, HOME=not_a_folder, XDG_CACHE_HOME=not_a_folder)
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "model.gpuforest"}


def zipped(python, site):
    """Move an install into a zip archive, and return the archive."""
    archive = shutil.make_archive(site, "zip", site)
    shutil.rmtree(site)
    return Path(archive)


def as_bytecode(python, site):
    """Replace each source file of an install by its bytecode, and return the folder."""
    run(python, "-m", "compileall", "-b", "-q", site, cwd=site)
    for path in site.rglob("*.py"):
        path.unlink()
    return site


@pytest.mark.slow
@pytest.mark.parametrize("pack", [zipped, as_bytecode])
def test_an_install_without_source_files_works_and_compiles_once(
    pack, project, python, expected, tmp_path
):
    wheels = project.glob("dist/*.whl")
    pip(python, "install", "--no-deps", "--no-compile", "--target", tmp_path / "site", *wheels)
    site = pack(python, tmp_path / "site")
    for is_first in True, False:
        found = use(python, site, tmp_path, PYTHONPATH=site, **user_cache_in(tmp_path))
        assert (found["has_compiled"], found["predictions"]) == (is_first, expected)


def user_cache_in(folder):
    """The variables that move the user's cache into this folder, on any system."""
    return dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), folder)


@pytest.mark.slow
def test_a_program_frozen_by_pyinstaller_works_and_compiles_once(project, expected, tmp_path):
    python = new_environment(tmp_path)
    pip(python, "install", project, "pyinstaller")
    (tmp_path / "program.py").write_text(USE, encoding="utf-8")
    run(python, "-m", "PyInstaller", "program.py", cwd=tmp_path, **user_cache_in(tmp_path))
    home = tmp_path / "dist" / "program"
    for is_first in True, False:
        found = checked(run(home / "program", cwd=tmp_path, **user_cache_in(tmp_path)), home)
        assert (found["has_compiled"], found["predictions"]) == (is_first, expected)


def test_disabling_numbas_compiler_gives_an_error_that_names_the_variable():
    with pytest.raises(AssertionError, match="RuntimeError: NUMBA_DISABLE_JIT is set"):
        program = "from gpuforest import SplitFinder"
        run(sys.executable, "-c", program, cwd=ROOT, NUMBA_DISABLE_JIT=1)


def test_a_lazy_import_that_fails_gives_its_cause(monkeypatch):
    monkeypatch.delitem(vars(gpuforest), "load", raising=False)
    monkeypatch.setattr(gpuforest, "import_module", lambda _: sys.no_such_attribute)
    with pytest.raises(ImportError, match="no_such_attribute"):
        from gpuforest import load  # noqa: F401
