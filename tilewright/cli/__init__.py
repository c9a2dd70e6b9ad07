"""The `tilewright` command. Each subcommand is a module with `add_arguments` and `execute`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from tilewright.cli import output
from tilewright.errors import TilewrightError
from tilewright.support import progress
from tilewright.support.dump import printable

# Modules are imported only when needed: a board has NumPy, and none of the compiler's packages.
_COMMANDS = (
    *("demo", "run", "compile", "inspect", "verify", "eval", "chat"),
    *("generate", "boards", "bitstream-config", "bitstream", "selftest"),
    *("serve", "export-c", "bridge"),
    *("tune", "explore", "sweep", "profile", "asm", "disasm", "doctor"),
)
_INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} {version('tilewright')}")
        parser.exit()


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright",
        description="Generate an int8 accelerator, and run neural networks on it exactly.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in [chosen] if chosen in _COMMANDS else _COMMANDS:
        try:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        except ModuleNotFoundError as error:
            if name == chosen:
                raise
            commands.add_parser(name, help=f"(needs the package {error.name})")
            continue
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def _execute(argv: Sequence[str]) -> int:
    try:
        arguments = _parser(argv[0] if argv else None).parse_args(argv)
    except SystemExit:
        sys.stdout.flush()  # It may have printed the help.
        raise
    status: int = arguments.execute(arguments)
    sys.stdout.flush()
    return status


@output.guarded()
def main(argv: Sequence[str] | None = None) -> int:
    progress.enable()
    try:
        return _execute(sys.argv[1:] if argv is None else argv)
    except TilewrightError as error:
        message = "\n".join(map(printable, str(error).split("\n")))
    except ModuleNotFoundError as error:
        message = (
            f"this needs the package {error.name}; install tilewright with its dependencies. "
            "Without them, it runs bundles on a board: tilewright run BUNDLE --device ..."
        )
    except MemoryError:
        message = "out of memory; use a smaller model, batch or input"
    except output.OutputLost as error:
        if error.unread:  # As after `| head`, which is no mistake.
            return 1
        message = str(error)
    except BrokenPipeError:  # The program that started `bridge` has gone.
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        progress.enable(False)
    print(f"tilewright: error: {message}", file=sys.stderr)
    return 1
