import gzip
import json
import struct
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_python, sanitized

from accelrt import FormatError, neff, testing
from accelrt.testing._neff import pack

MODEL = testing.make_neff({"x": ((128, 256), "float16"), "\N{SNOWMAN}": ((), "bfloat16")}, {"output0": ((3,), "int32")})
JSON = st.recursive(
    st.none() | st.integers(-1, 2**65) | st.floats() | st.sampled_from(["input", "output", "float32", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["var", "x", "type", "size", "var_id", "dtype", "tf_shape", "target"]), inner)
    ),
)


def with_header(payload):
    return struct.pack("<3Q", 2, 1024, len(payload)).ljust(1024, b"\0") + payload


def test_a_model_is_described_with_no_runtime(tmp_path, simulator):
    (tmp_path / "model.neff").write_bytes(with_header(MODEL[1024:] + bytes(777)))  # real ones are padded
    found = neff.inspect(tmp_path / "model.neff")
    assert [str(info) for info in found.inputs.values()] == ["x: float16 (128, 256)", "\N{SNOWMAN}: bfloat16 ()"]
    assert (found.outputs["output0"].dtype, found.outputs["output0"].nbytes, found.target) == (np.int32, 12, "cayman")
    assert found == neff.inspect(with_header(gzip.decompress(MODEL[1024:])))
    assert simulator.calls == {} and len(list(tmp_path.iterdir())) == 1


def test_two_graphs_list_each_tensor_once_and_sizes_win():
    variables = json.dumps({"var": {"y": {"type": "output", "size": 8}, "SB": {"type": "state-buffer"}}}).encode()
    layouts = json.dumps({"y": {"dtype": "float32", "tf_shape": [4]}}).encode()
    (y,) = neff.inspect(
        pack({"sg00/def.json": variables, "sg01/def.json": variables, "sg00/tensor_map.json": layouts})
    ).outputs.values()
    assert (y.dtype, y.shape) == (np.uint8, (8,)) and "float32 (4,)" in y.note


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "0 bytes"),
        (MODEL[:500], "truncated: it has 500"),
        (MODEL[:-1], "truncated"),
        (b"\x7fELF" * 300, "not a NEFF"),
        (MODEL[:-6] + b"\0" + MODEL[-5:], "damaged"),
        (with_header(b"junk" * 300), "damaged"),
        (pack({"readme": b""}), "describes no model"),
        (pack({"sg00/def.json": b"{"}), "def.json is not usable JSON"),
        (pack({"sg00/def.json": b"[" * 10**6}), "def.json is not usable JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(content, cause):
    with pytest.raises(FormatError, match=cause):
        neff.inspect(content)


def test_a_negative_size_does_not_mean_read_everything():
    member = tarfile.TarInfo("sg00/def.json")
    member.size = -1
    with pytest.raises(FormatError, match="damaged"):
        neff.inspect(with_header(member.tobuf(tarfile.GNU_FORMAT) + b'{"var": {}}'))


def test_long_names_are_passed_over():
    # Parsing these takes an older tarfile hours.
    members = {str(number) * (1 << 19): b"" for number in range(10, 20)}
    assert neff.inspect(pack({**members, "sg00/def.json": b'{"var": {}}'})).inputs == {}


def test_a_pax_size_wins_for_its_member_alone():
    weights, description = tarfile.TarInfo("weights.bin"), tarfile.TarInfo("sg00/def.json")
    weights.pax_headers, description.size = {"size": "1024"}, 11  # as a member of 8 GiB or more is stored
    archive = weights.tobuf() + b"w" * 1024 + description.tobuf() + b'{"var": {}}'.ljust(2048, b"\0")
    assert neff.inspect(with_header(archive)).inputs == {}


def test_aliases_and_the_logical_core_size():
    state, other = ((4,), "int8"), ((5,), "int8")
    inputs = {f"{name}.must_alias_input": state for name in ("kept", "alone", "resized")}
    found = neff.inspect(testing.make_neff(inputs, {"kept": state, "resized": other}, logical_core_size=2))
    assert (found.aliases, found.logical_core_size) == ({"kept.must_alias_input": "kept"}, 2)
    assert neff.inspect(testing.make_neff({}, {})).logical_core_size is None


def test_endless_headers_are_refused():
    description = tarfile.TarInfo("sg00/def.json")
    description.size = 11
    most = tarfile.TarInfo("empty").tobuf() * 39_999 + description.tobuf() + b'{"var": {}}'.ljust(2048, b"\0")
    assert neff.inspect(with_header(gzip.compress(most, 1))).inputs == {}
    with pytest.raises(FormatError, match="limit of 40000 headers"):
        neff.inspect(with_header(gzip.compress(tarfile.TarInfo("empty").tobuf() * 40_001, 1)))


def survives(content):
    try:
        return all(info.nbytes >= 0 for info in neff.inspect(content).inputs.values())
    except FormatError as error:
        return str(error).startswith("cannot read the NEFF: ")


@settings(max_examples=300)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 255)), max_size=4))
def test_fuzzed_bytes(packed, changes):
    payload = bytearray(MODEL[1024:] if packed else gzip.decompress(MODEL[1024:]))
    for position, value in changes:
        payload[position % len(payload)] = value
    assert survives(with_header(payload))


@settings(max_examples=300)
@given(st.fixed_dictionaries({"type": st.just("input"), "size": JSON, "var_id": JSON}) | JSON, JSON, JSON)
def test_fuzzed_descriptions(variable, layout, kelf):
    documents = {"sg00/def.json": {"var": {"x": variable}}, "sg00/tensor_map.json": {"x": layout}, "kelf-0.json": kelf}
    assert survives(pack({name: json.dumps(document).encode() for name, document in documents.items()}))


@pytest.mark.skipif(sanitized, reason="a sanitizer needs more address space than the cap")
@pytest.mark.parametrize(
    ("name", "kind"),
    [("weights.bin", tarfile.REGTYPE), ("sg00/def.json", tarfile.REGTYPE), ("x", tarfile.GNUTYPE_LONGNAME)],
)
def test_a_bomb_is_refused_unopened(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.size, member.type = 4 << 30, kind
    (tmp_path / "bomb").write_bytes(with_header(gzip.compress(member.tobuf()) + gzip.compress(bytes(16 << 20)) * 256))
    code = """
        from support import cap_memory
        from accelrt import neff
        cap_memory(100 << 20)
        neff.inspect(sys.argv[1])
    """
    assert "limit of" in run_python(code, tmp_path / "bomb", devices=False, status=1).stderr.splitlines()[-1]
