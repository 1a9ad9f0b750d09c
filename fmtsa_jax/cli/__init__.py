"""The `fmtsa` command: arguments in, library calls, files out."""

import gc
import io
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import fmtsa_jax as fm
from fmtsa_jax.cli.arguments import build_parser
from fmtsa_jax.cli.flags import as_flags
from fmtsa_jax.errors import FitWarning, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when the command ran, even if some people's fits failed, and 2 after a mistake."""
    arguments = None
    try:
        arguments = build_parser().parse_args(argv)
        from fmtsa_jax.cli import commands  # after parsing, so that --help does not wait for pandas

        if arguments.command != "describe":
            with suppress(OSError, InputError):  # without a cache it is only slower
                fm.enable_cache()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", r"The fit ended|[\d,]+ of [\d,]+ (people|person)", FitWarning
            )  # the summary says it
            warnings.showwarning = lambda message, *_, **__: print(f"fmtsa: {message}", file=sys.stderr)
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # only slower
            text = getattr(commands, arguments.command)(arguments)
            if (folder := getattr(arguments, "out", None)) and (removed := folder.commit()):
                text += f"\nRemoved the earlier run's {', '.join(removed)}."
            print(text)
    except (InputError, OSError) as error:
        message = " ".join(str(error).splitlines())
        in_file = getattr(arguments, "command", None) in ("study", "power")  # whose settings are no flags
        print(f"fmtsa: {message if in_file else as_flags(message)}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|start new thread", str(error)):
            raise
        print("fmtsa: The memory ran out. Allow more, or use fewer people, variables or lags.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        if folder := getattr(arguments, "out", None):
            folder.discard()
    return 0


def run() -> NoReturn:
    """The process's entry. Imports make a million lasting objects, which the collector would scan again and again."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
