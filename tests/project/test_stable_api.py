"""What compiled modules depend on may grow, and may not change. `make snapshots` adds what is new."""

import re
import sys
import sysconfig

import pytest
from support import ROOT, capi_calls, compile_library, run

from accelrt import capi, raw
from tools import abi

SNAPSHOT = ROOT / "tests/project/stable_api.txt"
HEADER = ROOT / "include" / "accelrt.h"
PYTHON_HEADERS = f"-I{sysconfig.get_paths()['include']}"


def facts():
    clauses = dict(
        re.findall(r"^cdef .*?(\w+)\(.*\) (.*)$", (ROOT / "accelrt/_raw_declarations.pxi").read_text(), re.M)
    )
    clauses |= {name: clause for name, (_, _, clause) in capi_calls.declarations().items()}
    for module in (capi, raw):
        for name, capsule in module.__pyx_capi__.items():
            signature = re.sub(r"__pyx_t_7accelrt_(4capi|3raw)_", "", capi_calls.signature_of(capsule))
            yield f"{module.__name__}.{name}: {signature} {clauses[name]}"
    source = capi_calls.capi_source()
    yield from (
        f"accelrt.capi.{name} = {value}"
        for name, value in re.findall(r"(\w+) = (-?\d+)", source)
        if name != "API_VERSION"
    )
    for name, body in re.findall(r"ctypedef struct (\w+):\n((?: +.*\n)+)", source):
        yield f"accelrt.capi.{name}: {'; '.join(line.strip() for line in body.splitlines())}"
    for item in (item for library in abi.read_libraries() for item in library.types):
        if isinstance(item, abi.Enum):
            yield from (f"accelrt.raw.{name} = {value} {item.name}".strip() for name, value in item.members.items())
        else:
            yield f"accelrt.raw.{item.name}: {item}"


def test_nothing_that_was_promised_has_changed():
    assert sorted(set(SNAPSHOT.read_text().splitlines()) - set(facts())) == []


def c_type(cython_type):
    return re.sub(r"\b(?!u?int\d)(\w+_t)\b", r"accelrt_\1", cython_type.replace("object", "PyObject*"))


def test_the_c_header_agrees_with_capi(tmp_path):
    source = capi_calls.capi_source()
    lines = ["#include <accelrt.h>", "#include <stddef.h>"]
    claims = [f"ACCELRT_{name} == {value}" for name, value in re.findall(r"(\w+) = (-?\d+)", source)]
    for record, body in re.findall(r"ctypedef struct (\w+):\n((?: +.*\n)+)", source):
        fields = body.splitlines()
        lines += [f"struct {record} {{ {c_type(';'.join(fields))}; }};"]
        claims += [
            f"offsetof(struct {record}, {name}) == offsetof(accelrt_{record}, {name})"
            for name in map(abi.declared_name, map(str.strip, fields))
        ]
        claims += [f"sizeof(struct {record}) == sizeof(accelrt_{record})"]
    claims += [
        f"__builtin_types_compatible_p(typeof(accelrt_{name}), "
        f"{c_type(result)} (*)({c_type(', '.join(parameters)) or 'void'}))"
        for name, (result, parameters, _) in capi_calls.declarations().items()
    ]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    assert compile_library("\n".join(lines), tmp_path / "check.so", PYTHON_HEADERS, "-Wall", "-Werror").exists()


@pytest.mark.parametrize(
    ("language", "version", "answer"), [("c", 1, "3"), ("c++", 1, "3"), ("c", 99, "needs accelrt's C API version 99")]
)
def test_one_import_call_with_a_version_check(tmp_path, language, version, answer):
    (tmp_path / "accelrt.h").write_text(
        re.sub(r"(define ACCELRT_API_VERSION) \d+", rf"\1 {version}", HEADER.read_text())
    )
    source = ROOT / "examples/downstream/downstream/from_c.c"
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{tmp_path}", PYTHON_HEADERS]
    built = run(
        ["cc", "-x", language, source, *flags, "-o", tmp_path / "from_c.so"], env={"LD_PRELOAD": ""}, status=None
    )
    if "cc1plus" in built.stderr:
        pytest.skip("needs a C++ compiler")
    code = "import accelrt.cufile as c, from_c; print(from_c.read_blocks(c.File('accelrt.h'), bytearray(3), 2))"
    done = run([sys.executable, "-W", "ignore", "-c", code], cwd=tmp_path, status=None)
    assert answer in (done.stdout or done.stderr.splitlines()[-1]), built.stderr


if __name__ == "__main__":
    SNAPSHOT.touch()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted({*SNAPSHOT.read_text().splitlines(), *facts()})))
