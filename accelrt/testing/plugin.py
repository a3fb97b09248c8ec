"""The pytest plugin. It does nothing until a test asks for its fixture."""

from collections.abc import Iterator

import pytest

from accelrt import testing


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
