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

from gpuforest.backends.cuda.runtime import sources

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))

USE = """
import json, sys
from importlib.util import find_spec

import numpy as np

import gpuforest
from gpuforest.backends.cuda.runtime import sources

X = np.random.default_rng(0).random((2000, 4), np.float32)
y = X[:, 0] * X[:, 1]
model = gpuforest.RandomForestRegressor(10, random_state=0).fit(X[:1500], y[:1500])
model.save("model.gpuforest")
loaded = gpuforest.load("model.gpuforest")
assert np.array_equal(loaded.predict(X), model.predict(X))
assert loaded.score(X[1500:], y[1500:]) > 0.95
found = {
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
    found = json.loads(run(python, "-W", "error::UserWarning", "-c", USE, cwd=cwd, **variables))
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


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / ("Scripts" if os.name == "nt" else "bin") / "python"


@pytest.fixture(scope="module")
def python(project, tmp_path_factory):
    """The interpreter of a new environment that holds the wheel and what that requires."""
    python = new_environment(tmp_path_factory.mktemp("environment"))
    pip(python, "wheel", "--no-deps", "--wheel-dir", project / "dist", project)
    pip(python, "install", *project.glob("dist/*.whl"))
    return python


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
def test_tables_work_with_the_lowest_allowed_versions(optional, tmp_path):
    extras = SETTINGS["project"]["optional-dependencies"]
    floors = [x for name in ("dask", "plot", "demo", "test") for x in extras[name] if ">=" in x]
    pinned = SETTINGS["project"]["dependencies"] + (floors if optional == "lowest" else [])
    python = new_environment(tmp_path)
    pins = [requirement.replace(">=", "==") for requirement in pinned]
    pip(python, "install", "--only-binary", ":all:", *pins, *floors, "pytest")
    tests = [
        *ROOT.glob("tests/tables/test_*.py"),
        "tests/dask/test_dask.py",
        "tests/test_plot.py",
    ]
    pytest_command = python, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"
    run(*pytest_command, *tests, cwd=ROOT, NUMBA_CACHE_DIR=tmp_path / "numba")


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
