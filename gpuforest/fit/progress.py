"""The progress bar of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    verbose: int, total: int | None, title: str, unit: str = "tree"
) -> Iterator[Callable[..., object]]:
    """Show a progress bar if `verbose`, and yield a function that advances it.

    That function takes the count of units just done, which is one by default, and any named numbers
    to show beside the bar.
    """
    if not verbose:
        yield lambda n=1, **shown: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, desc=title) as bar:

        def advance(n: int = 1, **shown: float) -> None:
            """Move the bar on by n units, and show these numbers beside it."""
            bar.set_postfix(shown, refresh=False)
            bar.update(n)

        yield advance
