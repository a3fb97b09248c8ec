"""Which device a command runs on."""

import argparse

SIMULATOR = "the simulator: its figures are accelrt's and the simulator's overhead, never a device's speed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, help="the GPU's ordinal (default 0)")
    parser.add_argument("--simulator", action="store_true", help="use the simulator in place of a GPU")


def choose(options: argparse.Namespace) -> str | None:
    """The device's name, or None where there is no GPU."""
    import accelrt
    from accelrt import cuda

    if options.simulator:
        from accelrt import testing

        testing.start()
    if cuda.state() is not cuda.State.LOADED:
        return None
    name = cuda.Device(options.device).name
    return SIMULATOR if accelrt.load("cuda").simulated else name


def describe(name: str | None) -> str:
    return f"Device: {name or 'none, so only the host is measured'}"
