"""The drop-ins for NumPy, beside the safetensors package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python, safetensors_content

from accelrt import FormatError, safetensors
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
            save_file({"x": np.full((2, 2), number)}, str(number))
        handles = [safetensors.safe_open(str(number), "np") for number in range(200)]
        os.replace("198", "199"), os.truncate("197", 9), os.chdir("/")
        pytest.raises(accelrt.FormatError, handles.pop(197).get_tensor, "x")
        print([handle.get_slice("x")[1, 1] for handle in handles] == [*range(197), 198, 199])
    """
    assert run_python(code, devices=False, cwd=tmp_path).stdout == "True\n"
