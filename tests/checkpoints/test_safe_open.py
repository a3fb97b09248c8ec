"""The drop-ins for NumPy, beside the safetensors package."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from support import run_python, safetensors_content
from support.indices import SHAPE, mixed_indices

from accelrt import FormatError, cufile, safetensors
from accelrt.safetensors import numpy as ours

TENSORS = {"z": np.arange(24.0).reshape(2, 3, 4), "a": np.arange(5, dtype="int8"), "m": np.array(2, "float32")}


@pytest.fixture
def file(tmp_path):
    ours.save_file(TENSORS, tmp_path / "file")
    return tmp_path / "file"


def all_answers(safe_open, path):
    with safe_open(path, framework="np") as opened:
        part = opened.get_slice("z")
        answers = [opened.keys(), opened.offset_keys(), opened.metadata(), opened.get_tensor("m"), opened.get_tensors()]
    indexes = np.s_[...], np.s_[1], np.s_[:, 1:], np.s_[-1, :2, 3], np.s_[..., 2:], []
    return [*answers, part.get_shape(), part.get_dtype(), *(part[index] for index in indexes)]


@pytest.mark.parametrize("metadata", [None, {"format": "np"}])
def test_the_answers_are_the_packages(file, metadata):
    package, theirs = pytest.importorskip("safetensors"), pytest.importorskip("safetensors.numpy")
    ours.save_file(TENSORS, file, metadata)
    np.testing.assert_equal(all_answers(safetensors.safe_open, file), all_answers(package.safe_open, file))
    np.testing.assert_equal(ours.load_file(file), theirs.load_file(file))
    np.testing.assert_equal(ours.load(file.read_bytes()), TENSORS)


@pytest.mark.parametrize("near_bytes", [0, 1024], ids=["row by row", "with gaps"])
@given(index=mixed_indices())
def test_lists_arrays_and_masks_give_numpys_result(tmp_path, monkeypatch, near_bytes, index):
    monkeypatch.setattr("accelrt.safetensors._selection._NEAR_BYTES", near_bytes)
    whole = np.arange(np.prod(SHAPE), dtype="float32").reshape(SHAPE)
    ours.save_file({"before": np.ones(3), "x": whole}, tmp_path / "file")
    part = safetensors.safe_open(tmp_path / "file", "np").get_slice("x")
    try:
        expected = whole[index]
    except IndexError:
        with pytest.raises(IndexError):
            part[index]
    else:
        np.testing.assert_array_equal(found := part[index], expected, strict=True)
        assert found.flags.c_contiguous


@pytest.mark.parametrize(
    ("index", "elements"),
    [
        ([5, 9], 2 * 512),
        (np.array([[9, -1], [9, 5]]), 3 * 512),
        (np.arange(600) % 100 == 7, 6 * 512),
        (np.s_[[5, 9], 128:256], 2 * 128),
        (np.s_[[5, 9], [500, 3]], 2),
        (np.s_[100:110, [3, 500]], 20),
        (np.arange(600 * 512).reshape(600, 512) % 100_000 == 1, 4),
        (np.array(7), 512),
        ([], 0),
    ],
)
def test_lists_arrays_and_masks_read_only_what_they_name(tmp_path, random, index, elements):
    ours.save_file({"x": (whole := random.random((600, 512)))}, tmp_path / "file")
    part = safetensors.safe_open(tmp_path / "file", "np").get_slice("x")
    before = cufile.default_queue().stats()["bytes_read"]
    np.testing.assert_array_equal(part[index], whole[index], strict=True)
    assert cufile.default_queue().stats()["bytes_read"] - before == elements * whole.itemsize


def test_an_empty_mask_fits_any_axis_as_in_numpy(file):
    ours.save_file({"x": (whole := np.ones((4, 512)))}, file)
    mask = np.zeros(0, bool)
    np.testing.assert_array_equal(safetensors.safe_open(file, "np").get_slice("x")[mask], whole[mask], strict=True)


def test_a_list_that_is_out_of_range_or_reads_a_changed_file(file):
    ours.save_file({"x": np.ones((4, 512))}, file)
    part = safetensors.safe_open(file, "np").get_slice("x")
    for index in ([4], [0, -5], np.array([2**64 - 1], "uint64"), [True], [0.5], ([0], [0], [0])):
        with pytest.raises(IndexError):
            part[index]
    os.truncate(file, 6000)
    for index in ([0], [3]):
        with pytest.raises(FormatError, match="truncated"):
            part[index]


def test_threads_share_it_and_the_last_slice_closes_it(file, open_descriptors):
    ours.load_file(file)
    before, opened = open_descriptors(), safetensors.safe_open(file, "numpy")
    part = opened.get_slice("z")
    opened.__exit__(None, None, None)  # as transformers does, with no __enter__
    file.unlink()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(part.__getitem__, [0, 1] * 50)), [*TENSORS["z"]] * 50)
    del part
    assert open_descriptors() == before


def test_errors(file):
    with safetensors.safe_open(file, "np") as opened:
        with pytest.raises(safetensors.SafetensorError, match="does not contain"):
            opened.get_tensor("absent")
        for error in (safetensors.SafetensorError, IndexError):
            with pytest.raises(error, match="out of range"):
                opened.get_slice("a")[5]
    with pytest.raises(safetensors.SafetensorError, match="closed"):
        opened.keys()
    for arguments, options in [(["tf"], {}), (["np", "cuda"], {}), (["np"], {"backend": "x"})]:
        with pytest.raises(safetensors.SafetensorError, match="invalid"):
            safetensors.safe_open(file, *arguments, **options)
    with pytest.raises(FileNotFoundError):
        ours.load_file(file.with_name("absent"))
    with pytest.raises(FormatError, match="truncated"):
        ours.load(file.read_bytes()[:-1])


@pytest.mark.parametrize(("code", "bits"), [("F4", 4), ("F6_E2M3", 6)])
def test_a_slice_of_packed_elements_counts_them(tmp_path, code, bits):
    packed = np.arange(3 * 2 * bits, dtype="uint8").reshape(3, -1)
    header = {"x": {"dtype": code, "shape": [3, 16], "data_offsets": [0, packed.nbytes]}}
    (tmp_path / "file").write_bytes(safetensors_content(header, packed.tobytes()))
    part = safetensors.safe_open(tmp_path / "file", "np").get_slice("x")
    half = part.get_shape()[-1] // 2
    np.testing.assert_equal([part[..., :half], part[1:, half:]], [packed[:, :bits], packed[1:, bits:]])
    np.testing.assert_equal([part[...], part[1], part[[2, 0]]], [packed, packed[1], packed[[2, 0]]])
    for index in (np.s_[:, 1:], np.s_[:, :3], np.s_[:, ::2], np.s_[:, 0], np.s_[:, [0]]):
        with pytest.raises(safetensors.SafetensorError, match="whole bytes"):
            part[index]


def test_more_handles_than_descriptors(tmp_path):
    code = """
        import resource
        from support import save_file
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for number in range(200):
            save_file({"x": np.full((2, 8), number)}, str(number))
        handles = [safetensors.safe_open(str(number), "np") for number in range(200)]
        os.replace("198", "199"), os.truncate("197", 9), os.chdir("/")
        pytest.raises(accelrt.FormatError, handles.pop(197).get_tensor, "x")
        assert handles[-1].get_slice("x")[[1, 0]].tolist() == [[199] * 8] * 2
        print([handle.get_slice("x")[1, 1] for handle in handles] == [*range(197), 198, 199])
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "True\n"
