"""The command line: `python -m gpuforest check`."""

import argparse
import re
import sys


def _gpu_index(text: str) -> int:
    """Return N for the argument "cuda:N", or 0 for "cuda". Refuse any other text."""
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text)):
        raise argparse.ArgumentTypeError(f'must be "cuda" or "cuda:N", not {text!r}')
    return int(match[1] or 0)


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status: 0 if the check passed."""
    parser = argparse.ArgumentParser(prog="python -m gpuforest")
    summary = "Compare the GPU with the CPU, stage by stage. Without a GPU, check the CPU."
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "check", help=summary, description=summary
    )
    command.add_argument(
        "--device",
        type=_gpu_index,
        metavar="cuda[:N]",
        help="the GPU to check (default: the first, if there is one)",
    )
    index = parser.parse_args(arguments).device

    from gpuforest.check.report import check  # Here, so that --help does not wait for the imports.

    return 0 if check(index) else 1


if __name__ == "__main__":
    sys.exit(main())
