"""The command-line options of `%%netbuilder`."""

import argparse
import keyword
import re
from typing import NoReturn

from IPython.core.error import UsageError

from netbuilder.extend.compiler import select_backend
from netbuilder.staging import DEFAULT_CELL_NAME


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


_parser = _OptionParser(prog="%%netbuilder", add_help=False)
_parser.add_argument(
    "name", metavar="NAME", nargs="?", default=DEFAULT_CELL_NAME, help="the variable for the program (cell)"
)
_parser.add_argument("--no-run", action="store_true", help="only build the program")
_parser.add_argument("--background", action="store_true", help="return immediately, and put the run in NAME_run")
_parser.add_argument("--strict", action="store_true", help="make a host call inside a loop an error")
_parser.add_argument("--backend", metavar="B", help="auto (the default), numpy, jit or gpu")
_parser.add_argument("--seed", metavar="N", type=int, help="make the random numbers the same in each run")
_parser.add_argument(
    "--watch",
    metavar="BLOB",
    nargs="+",
    action="extend",
    default=[],
    help="plot these blobs, and put their traces in NAME_traces",
)


def format_option_help() -> str:
    return _parser.format_help()


def list_option_names() -> list[str]:
    return re.findall(r"--[\w-]+", _parser.format_usage())


def parse_options(line: str) -> argparse.Namespace:
    options = _parser.parse_args(line.partition("#")[0].split())
    check_variable_name(options.name)
    if options.no_run and (options.background or options.backend):
        _parser.error("--no-run cannot be combined with --background or --backend")
    if options.seed is not None and not 0 <= options.seed < 2**63:
        _parser.error(f"--seed must be from 0 to 2**63 - 1, got {options.seed}")
    try:
        select_backend(options.backend)
    except ValueError as error:
        _parser.error(str(error))
    return options


def check_variable_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"NAME becomes a variable, so it must be an identifier, got {name!r}")
