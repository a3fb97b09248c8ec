import chart
import harness
import null_libraries
import pytest

comparisons = []


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU benchmarks, and no others")
    parser.addoption("--chart", metavar="FILE", help="draw the speed-ups there")


def pytest_configure(config):
    config.option.benchmark_quiet = True  # its table would show whole rounds, and not the contenders
    if not config.getoption("--gpu"):
        null_libraries.install()


def pytest_ignore_collect(collection_path, config):
    if collection_path.name.startswith("bench_") and (collection_path.name == "bench_gpu.py") != config.getoption(
        "--gpu"
    ):
        return True
    return None


@pytest.fixture
def compare(benchmark):
    def run(title, contenders, unit="ns", rounds=31):
        comparisons.append(harness.compare(benchmark, title, contenders, unit, rounds))
        return comparisons[-1]

    return run


@pytest.fixture
def floors():
    return null_libraries.compiled("floors")


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("[null]: the vendor call returns at once, so this is the binding's overhead alone")
    for comparison in comparisons:
        terminalreporter.write("\n".join(comparison.lines()) + "\n\n")
    if config.getoption("--chart"):
        chart.draw(comparisons, config.getoption("--chart"))
