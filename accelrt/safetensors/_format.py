"""The constants of the safetensors format."""

HEADER_LIMIT = 100_000_000
LENGTH_BYTES = 8
METADATA = "__metadata__"
SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

LFS_POINTER = b"version https://git-lfs"
LFS_CAUSE = "it is a Git LFS pointer, and not the file itself: run git lfs pull"

# How the files begin that people mistake for safetensors.
FOREIGN_STARTS = {
    (b"PK\x03\x04",): "a zip archive, as torch.save (.pt, .pth, .bin) and numpy.savez (.npz) write",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, as older torch.save (.pt, .pth, .bin) wrote",
    (b"\x93NUMPY",): "NumPy's .npy format: read it with numpy.load",
    (b"GGUF",): "GGUF, llama.cpp's format",
    (b"\x89HDF",): "HDF5, as Keras writes (.h5)",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh"): "a compressed file: unpack it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "an HTML or XML page, as a failed download leaves",
    (b"{\n", b'{"', b"{\r"): "JSON: an index is known by a name that ends in .json",
}

# The format's name -> accelrt's, and the bits of an element. No array holds less than a byte.
# The safetensors package stores tensors in this order, which keeps each aligned.
DTYPES = {
    "U64": ("uint64", 64),
    "I64": ("int64", 64),
    "F64": ("float64", 64),
    "C64": ("complex64", 64),
    "F32": ("float32", 32),
    "U32": ("uint32", 32),
    "I32": ("int32", 32),
    "BF16": ("bfloat16", 16),
    "F16": ("float16", 16),
    "U16": ("uint16", 16),
    "I16": ("int16", 16),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "I8": ("int8", 8),
    "U8": ("uint8", 8),
    "F6_E3M2": ("uint8", 6),
    "F6_E2M3": ("uint8", 6),
    "F4": ("uint8", 4),
    "BOOL": ("bool", 8),
}
CODES = {name: code for code, (name, bits) in DTYPES.items() if bits >= 8}
TORCH_F4 = "float4_e2m1fn_x2"  # two F4 elements in a byte
