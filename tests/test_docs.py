"""The manual's Python blocks run, a page at a time, and its links lead somewhere."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuforest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
LINK = re.compile(r"\]\((?![a-z]+:)([^)\s#]*)(?:#([^)\s]*))?\)")


def python_blocks(text, tag=None):
    """Each block whose fence has this tag after "python", such as "gpu" or "notest", or none.

    It comes after as many empty lines as make a traceback give the page's line.
    """
    return [
        "\n" * text.count("\n", 0, fence.start(3)) + re.sub(f"(?m)^{fence[1]}", "", fence[3])
        for fence in FENCE.finditer(text)
        if fence[2].split() == (["python", tag] if tag else ["python"])
    ]


def run_blocks(page, tag=None, **given):
    """Run a page's blocks in one namespace, which starts with the `given` names. Return it."""
    namespace = {"__name__": "__main__", **given}
    try:
        for block in python_blocks(page.read_text(encoding="utf-8"), tag):
            exec(compile(block, page, "exec"), namespace)
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
    return namespace


def anchors(page):
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    broken = []
    for path, anchor in LINK.findall(prose):
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(f"{path}#{anchor}".rstrip("#"))
    return broken


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each([page for page in PAGES if python_blocks(page.read_text(encoding="utf-8"))])
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_blocks(page)


def test_the_tutorials_step_on_a_gpu_runs_on_a_small_table(cuda):
    X = np.random.default_rng(0).normal(size=(200, 3))
    booster = gpuforest.HistGradientBoostingRegressor(max_iter=2, device="cpu").fit(X, X[:, 0])
    given = {"booster": booster, "X_train": X, "y_train": X[:, 0], "X_test": X}
    assert run_blocks(ROOT / "docs" / "tutorial.md", "gpu", **given)["on_gpu"].n_iter_ == 2


def test_the_index_leads_to_every_page():
    linked = {path for path, _ in LINK.findall((ROOT / "docs" / "README.md").read_text("utf-8"))}
    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == {"README.md"}


@each(PAGES)
def test_the_relative_links_resolve(page):
    assert not broken_links(page)


def test_blocks_are_found_inside_lists_and_keep_their_line_numbers():
    text = "```sh\nls\n```\n```python notest\na\n```\n1. Then:\n   ```python\n   b\n   ```\n"
    assert python_blocks(text) == ["\n" * 8 + "b\n"]


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# One `b`\n[x](a.md#one-b) [x](#two) ![x](c.png) [x](https://a.b) `d[0](e)`")
    assert broken_links(page) == ["#two", "c.png"]


def test_the_api_page_names_every_class_and_method():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    public = {name: getattr(gpuforest, name) for name in gpuforest.__all__}
    kinds = re.compile("Boosting|Tree|Forest|Finder|Partition")
    classes = [own for name, own in public.items() if kinds.search(name)]
    methods = {
        name
        for own in classes
        for name, method in inspect.getmembers(own, inspect.isfunction)
        if method.__module__.startswith("gpuforest") and not name.startswith("_")
    }
    assert "shap_values" in methods
    assert not (methods | {name for name, own in public.items() if callable(own)}) - named
