"""The `accelrt` command. It exits 0 on success, 1 on a failure or a broken installation, and 2 on bad usage."""

import argparse
import io
import json
import sys
from collections.abc import Sequence

import accelrt
from accelrt.cli import _bench_calls, _bench_copy, _bench_io, _bench_neuron, _check, _doctor, _inspect
from accelrt.cli._text import printable

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    json_flag = argparse.ArgumentParser(add_help=False)
    json_flag.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
    parser = argparse.ArgumentParser(prog="accelrt", description=__doc__, parents=[json_flag])
    parser.add_argument("--version", action="version", version=f"accelrt {accelrt.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    benches = commands.add_parser("bench", help="measure file I/O, copies, calls or a model", parents=[json_flag])
    kinds = benches.add_subparsers(required=True, metavar="KIND")
    for group, name, module in (
        (commands, "doctor", _doctor),
        (commands, "check", _check),
        (commands, "inspect", _inspect),
        (kinds, "io", _bench_io),
        (kinds, "copy", _bench_copy),
        (kinds, "calls", _bench_calls),
        (kinds, "neuron", _bench_neuron),
    ):
        command = group.add_parser(name, help=module.__doc__, description=module.__doc__, parents=[json_flag])
        command.set_defaults(module=module)
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with those arguments, by default the process's, and return its exit status."""
    options = _parser().parse_args(arguments)
    as_json = getattr(options, "json", False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
    try:
        report = options.module.run(options)
        lines = [json.dumps(report, indent=2)] if as_json else map(printable, options.module.describe(report))
        print(*lines, sep="\n", flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = None  # or the interpreter would try to flush it again, and complain
        return 1
    except (accelrt.Error, ImportError, MemoryError, OSError, ValueError) as error:
        if as_json:
            print(json.dumps({"error": str(error)}))
        print("accelrt:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 1
    return 1 if report.get("problems") else 0
