import gzip
import json
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_python, safetensors_content, sanitized, save_file

from accelrt import FormatError, safetensors

DTYPES = {
    **{"BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32"},
    **{"U64": "uint64", "I64": "int64", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64"},
    **{"BF16": ml_dtypes.bfloat16, "F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2},
    **{"F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz, "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz},
    **{"F8_E8M0": ml_dtypes.float8_e8m0fnu},
}
PACKED = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


@pytest.fixture
def reference():
    return pytest.importorskip("safetensors")


def test_what_the_reference_writes_is_read(tmp_path, random, reference):
    from safetensors.numpy import save_file as their_save_file

    expected = {"a": random.random((3, 5)), "b": np.arange(7, dtype="int8"), "c": np.array(2, "float16")}
    their_save_file(expected, tmp_path / "model.safetensors", {"format": "np"})
    np.testing.assert_equal(safetensors.load(tmp_path), expected)


@pytest.mark.parametrize("device", [None, 0])
@pytest.mark.parametrize("direct", [False, True])
def test_every_dtype_from_an_unaligned_file(tmp_path, random, device, direct, backend):
    header, data, expected = {}, b"", {}
    for code, shape in [(code, shape) for code in (*DTYPES, *PACKED) for shape in ((3, 4), (0, 4))] + [("F64", ())]:
        dtype = np.dtype(DTYPES.get(code, "uint8"))
        stored = (shape[0], shape[1] * PACKED[code] // 8) if code in PACKED else shape
        raw = random.integers(
            2 if code == "BOOL" else 256, size=int(np.prod(stored)) * dtype.itemsize, dtype="uint8"
        ).tobytes()
        header[f"{code} {shape}"] = {"dtype": code, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        expected[f"{code} {shape}"], data = (dtype, stored, raw), data + raw
    text = json.dumps(header).encode()
    (tmp_path / "odd").write_bytes(safetensors_content(text + b" " * (1 - len(text) % 2), data))

    found = {}
    for key, tensor in safetensors.load(tmp_path / "odd", device, backend=backend, direct=direct).items():
        host = tensor if device is None else tensor.numpy()
        assert (
            (host.ctypes.data if device is None else tensor.ptr) % 16 == 0
            and host.flags.owndata
            and host.flags.writeable
        )
        found[key] = host.dtype, host.shape, host.tobytes()
    assert found == expected


def test_the_format_has_no_dtype_that_is_missed(reference):
    with pytest.raises(reference.SafetensorError, match="expected one of") as caught:
        reference.deserialize(safetensors_content({"x": {"dtype": "?", "shape": [], "data_offsets": [0, 0]}}))
    assert set(str(caught.value).partition("one of")[2].split("`")[1::2]) == {*DTYPES, *PACKED}


@pytest.fixture
def checkpoint(tmp_path, random):
    shards = {
        f"model-{number}.safetensors": {f"{name}{number}": random.random((5, 7)) for name in "ab"} for number in (1, 2)
    }
    (tmp_path / "blobs").mkdir(), (folder := tmp_path / "snapshot").mkdir()
    for name, tensors in shards.items():
        save_file(tensors, tmp_path / "blobs" / name)
        (folder / name).symlink_to(f"../blobs/{name}")  # as in the hub's cache
    index = {"metadata": {}, "weight_map": {key: name for name, tensors in shards.items() for key in tensors}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2), "utf-8-sig", newline="\r\n")
    return folder


def test_a_sharded_checkpoint(checkpoint):
    expected = {
        key: value for shard in checkpoint.glob("*.safetensors") for key, value in safetensors.load(shard).items()
    }
    reports = []
    for source in (checkpoint, str(checkpoint / "model.safetensors.index.json")):
        np.testing.assert_equal(safetensors.load(source, progress=lambda *report: reports.append(report)), expected)
    assert reports == [(0, 1120), (560, 1120), (1120, 1120)] * 2
    assert str(safetensors.inspect(checkpoint)["b2"]) == "b2: float64 (5, 7)"
    (checkpoint / "model-1.safetensors").unlink()
    np.testing.assert_equal(safetensors.load(checkpoint, keys=iter(["b2"])), {"b2": expected["b2"]})
    for error, message, keys in [
        (KeyError, "'c'", ["c"]),
        (TypeError, "list", "b2"),
        (FileNotFoundError, "model-1", None),
    ]:
        with pytest.raises(error, match=message):
            safetensors.load(checkpoint, keys=keys)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"a1": "../blobs/model-1.safetensors"}, "not inside its folder"),
        ({"a1": "/etc/hostname"}, "not inside its folder"),
        ({"a1": "x/../../y"}, "not inside its folder"),
        ({"a1": "a\0b"}, "not inside its folder"),
        ({"a1": "model-2.safetensors"}, "does not have it"),
        ({"a1": 1}, "weight_map"),
        ([], "weight_map"),
    ],
)
def test_a_bad_index(checkpoint, weight_map, cause):
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(FormatError, match=cause):
        safetensors.load(checkpoint)


def test_a_refused_registration_does_not_stop_a_load(tmp_path, simulator, random):
    save_file(expected := {name: random.random(1 << 21) for name in "ab"}, tmp_path / "model.safetensors")
    simulator.fail("cuFileBufRegister", 5016)
    np.testing.assert_equal({key: x.numpy() for key, x in safetensors.load(tmp_path, 0).items()}, expected)
    assert (simulator.calls["cuFileBufRegister"], simulator.calls["cuFileBufDeregister"]) == (2, 1)


def test_tensors_larger_than_a_group_take_no_extra_memory(tmp_path, random, monkeypatch):
    monkeypatch.setattr("accelrt.safetensors._load._GROUP_BYTES", 3_000_001)
    save_file(expected := {"a": random.random(1 << 20)}, tmp_path / "model.safetensors")
    tracemalloc.start()
    loaded = safetensors.load(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (loaded["a"] == expected["a"]).all() and peak < 1.1 * expected["a"].nbytes


ENTRY = b'"dtype":"U8","shape":[2],"data_offsets":[0,2]'
HEADERS = [
    *(b'{"x":{%s}}' % ENTRY, b' \n{"x":{%s}}\t ' % ENTRY, b'\xef\xbb\xbf{"x":{%s}}' % ENTRY, b'{"x":{%s}}\0' % ENTRY),
    *(b'{"x":{%s},"x":{%s}}' % (ENTRY, ENTRY), b'{"x":1,"x":{%s}}' % ENTRY, b'{"x":{%s},"y":{%s}}' % (ENTRY, ENTRY)),
    *(
        b'{"%s":{%s}}' % (name, ENTRY)
        for name in (b"", b"\\ud800", b"\\ud83d\\ude00", b"\\\\ud800", b"\xff", b"\n", b"\\u0000")
    ),
    *(
        b'{"x":{%s,%s}}' % (ENTRY, more)
        for more in (b'"shape":[2]', b'"a":1,"a":2', b'"a":NaN', b'"a":1e999', b'"a":' + b"9" * 99)
    ),
    *(b'{"x":{%s,"a":%s}}' % (ENTRY, b"[" * depth + b"]" * depth) for depth in (125, 126, 10**5)),
    *(b'{"x":{%s}}' % ENTRY.replace(b"[0,", start) for start in (b"[-0,", b"[0.0,", b"[false,", b"[00,", b"[0,1,")),
    *(
        b'{"__metadata__":%s,"x":{%s}}' % (value, ENTRY)
        for value in (b"null", b"{}", b'{"a":1}', b'{"a":1,"a":""}', b"[]")
    ),
    *(
        b'{"__metadata__":{},"__metadata__":{},"x":{%s}}' % ENTRY,
        b'{"__metadata__":null,"__metadata__":{},"x":{%s}}' % ENTRY,
    ),
    *(b'{"x":["U8",[2],[0,2]]}', b'{"x":[{"U8":null},[2],[0,2]]}', b'{"x":["U8",[2]]}', b"[]", b"{}", b"", b"null"),
]


def assert_same_verdict(reference, path, content):
    path.write_bytes(content)
    try:
        expected = {key: len(tensor["data"]) for key, tensor in reference.deserialize(content)}
    except reference.SafetensorError:
        with pytest.raises(FormatError, match=f"cannot read {path}: ."):
            safetensors.load(path)
    else:
        assert {key: info.nbytes for key, info in safetensors.inspect(path).items()} == expected


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.replace(ENTRY, b"...")[:60])
def test_odd_headers_get_the_references_verdict(reference, tmp_path, header):
    for data in (b"", b"ab", b"abc"):
        assert_same_verdict(reference, tmp_path / "file", safetensors_content(header, data))


SIZES = st.integers(0, 4) | st.sampled_from([-1, 2**32, 2**61, 2**64 - 1, 2**64, 1.0, None])


@settings(max_examples=400)
@given(
    entries=st.lists(
        st.tuples(st.sampled_from([*DTYPES, *PACKED, "f32"]), st.lists(SIZES, max_size=3), st.integers(-1, 30)),
        max_size=3,
    ),
    changes=st.lists(st.tuples(st.integers(0, 300), st.sampled_from(list(b'0129,:"[]{} -\0\xff'))), max_size=1),
    spare=st.sampled_from([0, 0, 0, 1, -1]),
)
def test_fuzzed_headers_get_the_references_verdict(reference, tmp_path, entries, changes, spare):
    header, end = {}, 0
    for number, (code, shape, slip) in enumerate(entries):
        bits = PACKED.get(code) or np.dtype(DTYPES.get(code, "float32")).itemsize * 8
        size = int(np.prod([min(extent or 0, 5) for extent in shape])) * bits // 8
        header[f"t{number}"] = {"dtype": code, "shape": shape, "data_offsets": [end + (slip < 0), (end := end + size)]}
    content = bytearray(safetensors_content(header, bytes(max(end + spare, 0))))
    for position, value in changes:
        content[position % len(content)] = value
    assert_same_verdict(reference, tmp_path / "file", bytes(content))


@pytest.mark.skipif(sanitized, reason="a sanitizer needs more address space than the cap")
def test_claims_are_checked_before_anything_is_allocated(tmp_path):
    (tmp_path / "0").write_bytes(
        safetensors_content({"x": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}})
    )
    (tmp_path / "1").write_bytes((99_000_000).to_bytes(8, "little"))
    with (tmp_path / "2").open("wb") as file:
        file.write((2**31).to_bytes(8, "little")), file.truncate(2**32)
    (tmp_path / "3").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "4").write_bytes(
        safetensors_content({"x": {"dtype": "U8", "shape": [0, 2**62, 2**62], "data_offsets": [0, 0]}})
    )
    code = """
        from support import cap_memory
        cap_memory(50 << 20)
        for name, cause in enumerate(["truncated", "truncated", "past the limit", "Git LFS", "no array can have"]):
            print(pytest.raises(accelrt.FormatError, safetensors.load, str(name)).match(cause))
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "True\n" * 5


def test_a_repeated_name_is_named(tmp_path):
    entries = (b'"x":{"dtype":"U8","shape":[1],"data_offsets":[%d,%d]}' % (at, at + 1) for at in (0, 1))
    (tmp_path / "file").write_bytes(safetensors_content(b"{%s}" % b",".join(entries), b"ab"))
    with pytest.raises(FormatError, match="two tensors named 'x'"):
        safetensors.load(tmp_path / "file")


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda file: np.save(file, np.ones(9)), "npy"),
        (lambda file: np.savez(file, np.ones(9)), "zip.*torch.save"),
        (lambda file: pickle.dump({"x": np.ones(9)}, file, 2), "pickle"),
        (lambda file: pickle.dump({"x": np.ones(9)}, file, 4), "pickle"),
        (lambda file: file.write(b"GGUF\3\0\0\0" + bytes(99)), "GGUF"),
        (lambda file: file.write(gzip.compress(safetensors_content({}), mtime=0)), "compressed"),
        (lambda file: file.write(b"<!DOCTYPE html><title>404</title>"), "HTML"),
    ],
)
def test_another_format_is_named(tmp_path, write, kind):
    with (tmp_path / "model.safetensors").open("wb") as file:
        write(file)
    with pytest.raises(FormatError, match=f"not safetensors, but .*{kind}"):
        safetensors.load(tmp_path)
