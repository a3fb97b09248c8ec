"""accelrt's declarations of io_uring, against the kernel's own header."""

import re
from pathlib import Path

import pytest
from support import ROOT, compile_library

SOURCE = re.sub(r"#.*", "", (ROOT / "accelrt/_io/engines/io_uring_abi.pxd").read_text())


@pytest.mark.skipif(not Path("/usr/include/linux/io_uring.h").exists(), reason="needs the kernel's headers")
def test_every_layout_and_constant(tmp_path):
    lines = ["#include <linux/io_uring.h>", "#include <stddef.h>", "#include <stdint.h>", "#include <sys/syscall.h>"]
    constants = re.findall(r"^    (\w+) = (\w+)", SOURCE, re.M)
    claims = [f"{name} == {value}" for name, value in constants]
    for record, body in re.findall(r"cdef struct (io_\w+):\n((?: +.*\n)+)", SOURCE):
        fields = [field.strip().replace("io_", "struct our_io_") for field in body.splitlines()]
        lines.append(f"struct our_{record} {{ {'; '.join(fields)}; }};")
        claims.append(f"sizeof(struct our_{record}) == sizeof(struct {record})")
        names = [field.split()[-1] for field in fields if "unused" not in field]
        claims += [f"offsetof(struct our_{record}, {name}) == offsetof(struct {record}, {name})" for name in names]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    assert len(claims) > 40 and compile_library("\n".join(lines), tmp_path / "check.so").exists()
