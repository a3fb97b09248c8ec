"""The process that runs the checks, and reports each as soon as it ends.

A suite is a module with `open_device(simulator, subject)`, which returns facts of the device or raises Unsupported if
there is none, and `checks(folder, subject)`, which returns functions by name. Each returns a detail, or raises.
The subject is a GPU's ordinal, or a NEFF's path.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import accelrt
from accelrt.cli._probes import is_absent


def _verdict(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return "passed", check()
    except accelrt.LibraryUnavailable as error:
        if is_absent(error):
            return "skipped", f"the {error.library} library is not installed. {error.advice}"
        return "failed", str(error)
    except (accelrt.LibraryForbidden, accelrt.Unsupported) as error:
        return "skipped", str(error)
    except (accelrt.Error, AssertionError) as error:
        return "failed", str(error)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"


def main(answers: Connection, suite: str, subject: object, simulator: bool, folder: str, first: int) -> None:
    def send(**facts: object) -> None:
        answers.send_bytes(json.dumps(facts).encode())

    try:
        module = import_module(suite)
        facts = module.open_device(simulator, subject)
    except Exception as error:
        send(error=" ".join(str(error).split()), absent=isinstance(error, accelrt.Unsupported))
        return
    checks = module.checks(Path(folder), subject)
    send(device=facts, checks=list(checks))
    for name, check in list(checks.items())[first:]:
        began = time.monotonic()
        status, detail = _verdict(check)
        send(name=name, status=status, detail=" ".join(detail.split()), seconds=round(time.monotonic() - began, 3))
        if status == "failed":
            return


if __name__ == "__main__":
    main(Connection(int(sys.argv[1]), readable=False), **json.loads(sys.argv[2]))
