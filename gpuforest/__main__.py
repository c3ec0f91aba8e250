"""The command line: `python -m gpuforest check` and `python -m gpuforest compile`."""

import argparse
import re
import sys

_SUMMARIES = {
    "check": "Compare the GPU with the CPU, stage by stage. Without a GPU, check the CPU.",
    "compile": "Compile every CPU loop, and every kernel if there is a GPU, so that no job waits.",
}


def _gpu_index(text: str) -> int:
    """Return N for the argument "cuda:N", or 0 for "cuda". Refuse any other text."""
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text)):
        raise argparse.ArgumentTypeError(f'must be "cuda" or "cuda:N", not {text!r}')
    return int(match[1] or 0)


def _positive(text: str) -> int:
    """Return the argument as an integer. Refuse any text but a whole number of at least 1."""
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    """Return the parser of the command line."""
    parser = argparse.ArgumentParser(prog="python -m gpuforest")
    commands = parser.add_subparsers(required=True, dest="command")
    for name, summary in _SUMMARIES.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--device",
            type=_gpu_index,
            metavar="cuda[:N]",
            help="the GPU to use (default: the first, if there is one)",
        )
        if name == "compile":
            command.add_argument(
                "--jobs",
                type=_positive,
                metavar="N",
                help="the processes to start, each taking up to 1 GiB (default: all cores)",
            )
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status: 0 if the command succeeded."""
    options = _parser().parse_args(arguments)
    # The imports are here, so that --help does not wait for them.
    if options.command == "compile":
        from gpuforest.precompile.command import compile_everything

        compile_everything(options.device, options.jobs or -1)
        return 0

    from gpuforest.check.report import check

    return 0 if check(options.device) else 1


if __name__ == "__main__":
    sys.exit(main())
