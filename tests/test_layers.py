"""Imports point one way, also inside functions, and no package reads another's private names."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gpuforest
from gpuforest.backends.cuda.runtime import sources

ROOT = Path(gpuforest.__file__).parent
# A package imports only from those before it. "" is the top module, which hands out the API.
LAYERS = [
    *("core", "model", "backends", "tables", "finder", "fit", "explain", "io", "estimators", ""),
    *("dask", "check", "precompile", "pyinstaller", "plot", "__main__"),
]
SYNTAX = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix("__init__").strip("."): (
        list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    )
    for path in ROOT.rglob("*.py")
}
FOLDERS = sorted(
    ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("*/**/__init__.py")
)


def package(module):
    return module.partition(".")[0]


def imports(module):
    """Each module of ours that this one imports, with the name that it takes from there."""
    for node in SYNTAX[module]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, _, path in ((prefix + alias.name).partition(".") for alias in node.names):
                if top == "gpuforest":
                    yield (path, "") if path in SYNTAX else path.rpartition(".")[::2]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_a_package_imports_only_from_the_layers_below():
    pairs = {(package(module), package(other)) for module in SYNTAX for other, _ in imports(module)}
    assert ("estimators", "io") in pairs
    assert not [(a, b) for a, b in pairs if LAYERS.index(b) > LAYERS.index(a)]


def folder_of(module):
    return module if module in FOLDERS else module.rpartition(".")[0]


def is_within(module, name):
    return f"{module}.".startswith(f"{name}.")


def allowed_by(text):
    """The names in a folder's sentence on what it may import or include."""
    (sentence,) = re.findall(r"It may (?:import|include) (.*?)\.$", text, re.DOTALL | re.MULTILINE)
    return re.findall(r"`([\w./]+)`", sentence)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_what_its_docstring_allows(folder):
    allowed = [folder, *allowed_by(ast.get_docstring(SYNTAX[folder][0]))]
    own = [module for module in SYNTAX if folder_of(module) == folder]
    imported = {other for module in own for other, _ in imports(module) if other}
    assert not [other for other in imported if not any(is_within(other, a) for a in allowed)]


def test_no_subfolders_import_each_other_in_a_cycle():
    innermost = {a for a in FOLDERS if not any(b != a and is_within(b, a) for b in FOLDERS)}
    graph = {folder: set() for folder in innermost}
    for module in SYNTAX:
        if (own := folder_of(module)) in innermost:
            graph[own] |= {folder_of(other) for other, _ in imports(module)} & innermost - {own}
    assert "backends.cpu.split" in graph["backends.cpu.finder"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # Raises on a cycle.


def test_a_folder_of_kernels_includes_only_what_its_readme_allows():
    graph = {}
    for file, text in sources.files().items():
        folder = file.rpartition("/")[0]
        graph[folder] = allowed_by((sources.directory() / folder / "README.md").read_text())
        assert set(re.findall(r'#include "(.+)/', text)) <= {folder, *graph[folder]}, file
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_every_folder_is_installed():
    settings = tomllib.loads((ROOT.parent / "pyproject.toml").read_text())
    kernels = {f"kernels.{file.rpartition('/')[0].replace('/', '.')}" for file in sources.files()}
    wanted = {f"gpuforest.{folder}" for folder in {*FOLDERS, *kernels}}
    assert wanted <= set(settings["tool"]["setuptools"]["packages"])


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: {other for other, _ in imports(module)} for module in SYNTAX}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SYNTAX)  # Raises on a cycle.


def test_no_package_uses_the_private_names_of_another():
    owners = {}
    for module, nodes in SYNTAX.items():
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                owners.setdefault(node.name, set()).add(package(module))
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                name = node.id if isinstance(node, ast.Name) else node.attr
                owners.setdefault(name, set()).add(package(module))
    assert owners["_settings"] == {"estimators"}
    for module, nodes in SYNTAX.items():
        own = package(module)
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        foreign = [name for name in attributes if own not in owners.get(name, [own])]
        foreign += [name for other, name in imports(module) if package(other) != own]
        assert not list(filter(is_private, foreign)), module
