import chart
import harness
import null_libraries
import pytest

from accelrt import cuda, testing

comparisons = []


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU benchmarks, and no others")
    parser.addoption("--simulator", action="store_true", help="with --gpu: rehearse them on the simulator")
    parser.addoption("--vllm", action="store_true", help="run the vLLM benchmark, and no others")
    parser.addoption("--torch", action="store_true", help="run the benchmarks with torch's CUDA build, and no others")
    parser.addoption("--chart", metavar="FILE", help="draw the speed-ups there")


def pytest_configure(config):
    config.option.benchmark_quiet = True  # its table would show whole rounds, and not the contenders
    if config.getoption("--vllm"):
        testing.start(torch=True)
    elif not config.getoption("--gpu"):
        if config.getoption("--simulator"):
            raise pytest.UsageError("--simulator goes with --gpu")
        null_libraries.install_for_torch() if config.getoption("--torch") else null_libraries.install()
    elif config.getoption("--simulator"):
        testing.start()
    elif cuda.state() is not cuda.State.LOADED:
        raise pytest.UsageError("--gpu needs a GPU, and there is none; --simulator rehearses without one")


def pytest_ignore_collect(collection_path, config):
    name = collection_path.name
    for kind in ("gpu", "vllm", "torch"):
        if name.startswith("bench_") and name.startswith(f"bench_{kind}") != config.getoption(f"--{kind}"):
            return True
    return None


@pytest.fixture
def compare(benchmark, request):
    first = len(comparisons)

    def run(title, contenders, unit="ns", rounds=31):
        if request.config.getoption("--simulator"):
            title, rounds = f"[SIMULATOR, not a device's speed] {title}", 1
        comparisons.append(harness.compare(benchmark, title, contenders, unit, rounds))
        return comparisons[-1]

    yield run
    # They travel with the test's report, so that a later crash cannot lose them.
    if request.config.getoption("--gpu"):
        request.node.user_properties += [("figures", (cuda.Device(0).name, each.row())) for each in comparisons[first:]]


@pytest.fixture
def floors():
    return null_libraries.compiled("floors")


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--gpu"):
        terminalreporter.section(f"on {cuda.Device(0).name}")
    else:
        terminalreporter.section("[null]: the vendor call returns at once, so this is the binding's overhead alone")
    for comparison in comparisons:
        terminalreporter.write("\n".join(comparison.lines()) + "\n\n")
    if config.getoption("--chart"):
        chart.draw(comparisons, config.getoption("--chart"))
