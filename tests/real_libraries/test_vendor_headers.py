"""accelrt's declarations, against the vendors' own headers and binaries."""

import os
import re
from pathlib import Path

import pytest
from support import ROOT, compile_c, run, symbols
from support.wheels import in_wheels, include_flags, missing_symbols, wheel_library

from accelrt._core._tables import ENUMS
from accelrt._core.libraries import LIBRARIES
from accelrt.neuron._signature import dtype_names
from tools import abi

HEADERS = {name: entry.headers for name, entry in LIBRARIES.items()}
IN_WHEELS = [name for name, entry in LIBRARIES.items() if entry.toolkit_name]
# The header hides these behind newer versions, and still gives their types.
TYPEDEFS = {
    "cuCtxCreate_v2": "PFN_cuCtxCreate_v3020",
    "cuEventElapsedTime": "PFN_cuEventElapsedTime_v2000",
    "cuStreamGetCaptureInfo_v2": "PFN_cuStreamGetCaptureInfo_v11030",
}
ONLY_TAGGED = {"cufile": "typedef enum CUfileFileHandleType CUfileFileHandleType;"}
# A vendor adds its newest values before these.
FLOATING = {"CU_FILE_IO_MAX_ERROR"}


def optional_symbols(name):
    return set(symbols(name)) - set(symbols(name, required_only=True))


def preprocessed(name, *options):
    source = "".join(f"#include <{header}>\n" for header in HEADERS[name])
    return run(["cc", "-E", "-x", "c", "-", *options, *include_flags(name)], input=source).stdout


def measured_fields(records, record, path=""):
    for name in map(abi.declared_name, record.fields):
        yield path + name
        declaration = next(field for field in record.fields if abi.declared_name(field) == name)
        if (inner := declaration.split()[0]).startswith("accelrt_"):
            yield from measured_fields(records, records[inner], f"{path}{name}.")


def measurements(library):
    """C expressions whose values must be the same with either header."""
    records = {item.name: item for item in library.types if isinstance(item, abi.Record)}
    for item in library.types:
        if isinstance(item, abi.Enum):
            yield from (name for name in item.members if name not in FLOATING)
        incomplete = isinstance(item, abi.Opaque) and not item.is_pointer
        if item.name and not item.name.startswith("accelrt_") and not incomplete:
            yield f"sizeof({item.name})"
            for field in measured_fields(records, item) if item.name in records else ():
                yield f"offsetof({item.name}, {field})"
                if field != "tensor_array":
                    yield f"sizeof((({item.name} *)0)->{field})"


def evaluate(expressions, headers, flags, program, preamble=""):
    source = "".join(f"#include <{header}>\n" for header in ("stdio.h", "stddef.h", *headers)) + preamble
    source += "int main(void) {\n" + "".join(f'printf("%ld\\n", (long)({each}));\n' for each in expressions) + "}"
    return dict(zip(expressions, map(int, run([compile_c(source, program, "-w", *flags)]).stdout.split()), strict=True))


def assert_declarations_match(name, flags, folder, ignored=(), absent=()):
    library = abi.read_library(name)
    expressions = [each for each in measurements(library) if not any(word in each for word in ignored)]
    theirs = evaluate(expressions, HEADERS[name], flags, folder / "theirs", ONLY_TAGGED.get(name, ""))
    assert evaluate(expressions, [f"abi/{name}.h"], [], folder / "ours") == theirs

    # Our parameter lists, in the vendor's types. A macro of the same name would hide another version.
    checks, undefine = {}, ""
    for function in (function for function in library.functions if function.name not in absent):
        undefine += f"#undef {function.name}\n"
        ours = f"{function.result} (*)({', '.join(function.parameters) or 'void'})"
        checks[f"__builtin_types_compatible_p({TYPEDEFS.get(function.name, f'typeof(&{function.name})')}, {ours})"] = (
            function.name
        )
    verdicts = evaluate(list(checks), HEADERS[name], flags, folder / "functions", undefine)
    assert [checks[check] for check, matches in verdicts.items() if not matches] == []


@pytest.mark.vendor
@pytest.mark.simulator  # a GPU adds nothing, and its machine may have older headers
@pytest.mark.parametrize("name", ["cuda", *IN_WHEELS])
def test_nvidia_headers(name, tmp_path):
    assert_declarations_match(name, include_flags(name), tmp_path)


@pytest.mark.cuda12
@pytest.mark.simulator
@pytest.mark.parametrize("name", ["cuda", *IN_WHEELS])
def test_cuda_12_headers(name, tmp_path):
    """They may lack the newest error codes, the batch of copies and cuFile's optional parts, and nothing else."""
    flags, library = include_flags(name), abi.read_library(name)
    words = set(re.findall(r"\w+", preprocessed(name, "-dD")))
    ignored, absent = set(ENUMS[LIBRARIES[name].status_type]), {"cuMemcpyBatchAsync_v2"}
    if name == "cufile":
        ignored |= {word for item in library.types for word in (item.name, *getattr(item, "members", ()))} - {""}
        absent = optional_symbols(name)
    ignored = {word for word in ignored - words if not word.startswith("accelrt_")}
    assert_declarations_match(name, flags, tmp_path, ignored, absent - words)


@pytest.mark.vendor
@pytest.mark.simulator
def test_raw_has_all_of_cufile():
    declared = set(re.findall(r"\b(cuFile\w+) ?\(", preprocessed("cufile"))) - {"cuFileDriverClose"}  # the old ABI
    assert len(declared) > 40 and declared <= set(symbols("cufile"))


@pytest.mark.vendor
@pytest.mark.cuda12
@pytest.mark.parametrize("name", IN_WHEELS)
def test_nvidia_libraries_export_every_symbol(name):
    library = wheel_library(name)
    of_cuda_12 = library.parent.parent.name == name
    assert set(missing_symbols(name, library)) <= (optional_symbols(name) if of_cuda_12 and name == "cufile" else set())


@pytest.mark.vendor
@pytest.mark.simulator
def test_what_cudnn_deprecates_is_optional():
    include_flags("cudnn")
    source = "".join(path.read_text() for path in in_wheels("include/cudnn*.h"))
    deprecated = set(re.findall(r"CUDNN_DEPRECATED\s+\w+\s+CUDNNWINAPI\s+(\w+)", source))
    assert "cudnnConvolutionForward" in deprecated and not deprecated & set(symbols("cudnn", required_only=True))


@pytest.mark.vendor
@pytest.mark.simulator
def test_the_structs_of_the_runtimes_stand_in(tmp_path):
    ours = ROOT / "accelrt/testing/native/cudart/types.h"
    expressions = re.findall(r"(cuda\w+) =", ours.read_text())
    for struct, body in re.findall(r"(struct \w+) {(.*?)}", ours.read_text(), re.DOTALL):
        expressions.append(f"sizeof({struct})")
        for field in re.findall(r"\b(?!unused)([a-z]\w+)[;\[]", body):
            expressions += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
    theirs = evaluate(expressions, ["cuda_runtime_api.h"], include_flags("cuda"), tmp_path / "theirs")
    assert evaluate(expressions, [ours], [], tmp_path / "ours") == theirs


@pytest.mark.neuron
def test_neuron_headers(tmp_path):
    folder = Path(os.environ.get("ACCELRT_NRT_INCLUDE", "/opt/aws/neuron/include"))
    folder = folder.parent if (folder / "nrt.h").exists() else folder
    if not (folder / "nrt/nrt.h").exists():
        pytest.skip("needs the Neuron SDK, or its headers in ACCELRT_NRT_INCLUDE")
    renumbered = "NRT_DTYPE_FP32R" in (folder / "nrt/nrt.h").read_text()
    older = (
        "NRT_DTYPE",
        "arch_name",
        "device_revision",
        "sizeof(nrt_instance_info_t)",
        "NRT_EXEC_UNIT",
        "NRT_NETWORK",
        "TRN3PDS98",
    )
    assert_declarations_match("nrt", [f"-I{folder}"], tmp_path, () if renumbered else older)

    spellings = {"float8_e3m4": "FP8_E3", "float8_e4m3": "FP8_E4", "float8_e5m2": "FP8_E5"}
    names = [f"NRT_DTYPE_{spellings.get(name, name.upper())}" for name in dtype_names((2, 30 if renumbered else 29))]
    if renumbered:
        names[11] = "NRT_DTYPE_FP32R"  # stored as float32
    assert list(evaluate(names, HEADERS["nrt"], [f"-I{folder}"], tmp_path / "dtypes").values()) == list(
        range(len(names))
    )
