"""Draw the manual's pictures again, by running the Python blocks of the pages that show them."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

from tests.test_docs import run_blocks

DOCS = Path(__file__).resolve().parent.parent / "docs"
N_COLORS = 128  # With a palette of these, a plot looks the same in a third of the bytes.


def draw(page: Path) -> None:
    """Run a page's blocks, and move to images/ the pictures that it both saves and shows."""
    text = page.read_text(encoding="utf-8")
    shown = re.findall(r"\]\(images/([\w-]+\.png)\)", text)
    if not (names := [name for name in shown if f'savefig("{name}"' in text]):
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_blocks(page)
        for name in names:
            with Image.open(name) as picture:
                small = picture.convert("RGB").quantize(N_COLORS, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "images" / name, optimize=True)
            print(f"Drew images/{name}")


if __name__ == "__main__":
    matplotlib.use("agg")
    for page in sorted(DOCS.glob("*.md")):
        draw(page)
