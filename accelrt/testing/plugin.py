"""The pytest plugin. It does nothing until a test asks for its fixture, or the run asks for torch."""

from collections.abc import Iterator

import pytest

from accelrt import Error, testing

_TORCH_HELP = "start accelrt's simulator before anything imports torch, so that torch's CUDA tensors are on it"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelrt-torch", action="store_true", help=_TORCH_HELP)
    parser.addini("accelrt_torch", _TORCH_HELP, type="bool", default=False)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This comes before any conftest.py, which may import torch."""
    if early_config.known_args_namespace.accelrt_torch or early_config.getini("accelrt_torch"):
        try:
            testing.start(torch=True)
        except Error as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture
def accelrt_simulator(request: pytest.FixtureRequest) -> Iterator[testing.Simulator]:
    """The simulator, reset. The test fails if it leaks, or makes a mistake that hardware would punish."""
    simulator = testing.start()
    simulator.reset()
    with simulator.no_leaks():
        yield simulator
        request.node.funcargs.clear()  # pytest would keep the other fixtures' values alive until later
        violations = simulator.violations
        simulator.reset()
    if violations := violations + simulator.violations:
        pytest.fail("the simulator saw: " + "; ".join(violations), pytrace=False)
