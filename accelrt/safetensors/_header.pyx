"""Check the header of one safetensors file. It accepts and refuses what the safetensors package does."""

cimport cython
from libc.stdint cimport uint64_t

from accelrt.safetensors._json cimport Scanner, scan

from operator import attrgetter

from accelrt.errors import FormatError
from accelrt.safetensors._format import DTYPES, METADATA


cdef extern from * nogil:
    bint product_overflows "__builtin_mul_overflow" (uint64_t a, uint64_t b, uint64_t* product)

cdef tuple FIELDS = ("dtype", "shape", "data_offsets")
cdef dict KINDS = {code: (code, *facts) for code, facts in DTYPES.items()}


@cython.final
@cython.no_gc  # a million of them would keep the collector busy, and a shard never refers to its entries
cdef class Entry:
    """One tensor. `shape` is that of its array, which differs from `declared_shape` if its elements are packed."""

    cdef readonly object shard
    cdef readonly str name
    cdef readonly str code
    cdef readonly str dtype_name
    cdef readonly int bits
    cdef readonly tuple declared_shape
    cdef readonly tuple shape
    cdef readonly uint64_t begin  # within the data
    cdef readonly uint64_t end
    cdef readonly uint64_t offset  # within the file

    @property
    def nbytes(self):
        return self.end - self.begin

    @property
    def itemsize(self):
        return max(self.bits // 8, 1)

    @property
    def note(self):
        return f"raw bytes: packed {self.code} {self.declared_shape}" if self.bits < 8 else None


cdef int read_dtype(Scanner scanner, Entry entry) except -1:
    cdef str code = None
    if scanner.peek() == b'"':
        code = scanner.text()
    elif scanner.peek() == b"{" and scanner.enter():  # the format's parser takes {"U8": null} too
        code = scanner.key()
        if not scanner.word("null"):
            scanner.refuse(f"tensor {entry.name!r} has an unknown dtype")
        code = None if scanner.has_more() else code
    elif scanner.peek() == b"[":
        scanner.refuse(f"tensor {entry.name!r} has an unknown dtype")
    if code not in KINDS:
        raise FormatError(f"tensor {entry.name!r} has the unknown dtype {code!r:.40}")
    entry.code, entry.dtype_name, entry.bits = KINDS[code]
    return 0


cdef int read_shape(Scanner scanner, Entry entry) except -1:
    cdef list extents = []
    cdef uint64_t extent = 0
    cdef bint is_list = scanner.peek() == b"[", more = is_list and scanner.enter()
    while more and scanner.size(&extent):
        extents.append(extent)
        more = scanner.has_more()
    if more or not is_list:
        scanner.refuse(f"tensor {entry.name!r} has a shape that is not a list of sizes")
    entry.shape = entry.declared_shape = tuple(extents)
    return 0


cdef int read_offsets(Scanner scanner, Entry entry) except -1:
    if scanner.peek() != b"[":
        scanner.refuse(f"tensor {entry.name!r} has data_offsets that are not two offsets")
    cdef bint has_begin = scanner.enter() and scanner.size(&entry.begin) and scanner.has_more()
    if not (has_begin and scanner.size(&entry.end)) or scanner.has_more():
        raise FormatError(f"tensor {entry.name!r} has data_offsets that are not two offsets")
    return 0


cdef int read_fields(Scanner scanner, Entry entry) except -1:
    """They are named in an object, or stand in their order in an array."""
    cdef bint named = scanner.peek() == b"{"
    cdef int position = 0, field, seen = 0
    if not named and scanner.peek() != b"[":
        scanner.refuse(f"tensor {entry.name!r} is not described by {', '.join(FIELDS)}")
    cdef bint more = scanner.enter()
    while more:
        field, position = field_named(scanner.key()) if named else position, position + 1
        if field > 2 and not named:
            scanner.refuse(f"tensor {entry.name!r} is not described by {', '.join(FIELDS)}")
        if field <= 2 and seen & 1 << field:
            raise FormatError(f"tensor {entry.name!r} repeats a field")
        seen |= 1 << field
        if field == 0:
            read_dtype(scanner, entry)
        elif field == 1:
            read_shape(scanner, entry)
        elif field == 2:
            read_offsets(scanner, entry)
        else:
            scanner.skip()
        more = scanner.has_more()
    if seen & 0b111 != 0b111:
        raise FormatError(f"tensor {entry.name!r} is not described by {', '.join(FIELDS)}")
    return 0


cdef inline int field_named(str name) except -1:
    return 0 if name == "dtype" else 1 if name == "shape" else 2 if name == "data_offsets" else 3


cdef dict read_metadata(Scanner scanner):
    cdef dict metadata = {}
    if scanner.word("null"):
        return None
    cdef bint is_object = scanner.peek() == b"{", more = is_object and scanner.enter()
    while more:
        name = scanner.key()
        if scanner.peek() != b'"':
            break
        metadata[name] = scanner.text()
        more = scanner.has_more()
    if more or not is_object:
        scanner.refuse(f"its {METADATA} is not a map from text to text")
    return metadata


cdef int check_size(Entry entry) except -1:
    cdef uint64_t bits = 1, nbytes = entry.end - entry.begin
    cdef bint overflows = False
    for extent in entry.shape:
        overflows |= product_overflows(bits, extent, &bits)
    if overflows or product_overflows(bits, entry.bits, &bits):
        raise FormatError(f"the size of tensor {entry.name!r} overflows 64 bits")
    if bits % 8 or bits // 8 != nbytes:
        kind = f"{entry.code} {list(entry.shape[:50])!r:.200}"
        raise FormatError(f"tensor {entry.name!r} is {kind}, which does not make its {nbytes} bytes")
    if entry.bits < 8:
        row_bytes, spare_bits = divmod(entry.shape[-1] * entry.bits, 8)
        entry.shape = (nbytes,) if spare_bits else (*entry.shape[:-1], row_bytes)
    return 0


cdef dict in_order(dict entries):
    cdef Entry entry
    cdef uint64_t end = 0
    for entry in entries.values():
        if entry.begin != end:
            return {entry.name: entry for entry in sorted(entries.values(), key=attrgetter("begin", "end"))}
        end = entry.end
    return entries


cdef int check_places(dict entries, uint64_t start, uint64_t file_size) except -1:
    cdef Entry entry
    cdef uint64_t end = 0
    for entry in entries.values():
        if not end == entry.begin <= entry.end:
            offsets = [entry.begin, entry.end]
            raise FormatError(f"tensor {entry.name!r} has data_offsets {offsets}, but the one before it ends at {end}")
        check_size(entry)
        entry.offset, end = start + entry.begin, entry.end
    if end != file_size - start:
        fault = "is truncated" if end > file_size - start else "has bytes that belong to no tensor"
        raise FormatError(f"it {fault}: its tensors end at byte {<object>start + end} of {file_size}")
    return 0


def parse(bytearray header, uint64_t start, uint64_t file_size, shard):
    """The entries by name, in the order of their bytes, which begin at `start`; and the metadata, or None."""
    cdef Scanner scanner = scan(header, "its header", False)
    cdef dict entries = {}, metadata = None
    cdef bint has_metadata = False
    cdef tuple last_shape = None
    cdef str repeated = None
    cdef Py_ssize_t count
    cdef Entry entry
    if scanner.peek() != b"{":
        scanner.refuse("its header is not a JSON object")
    cdef bint more = scanner.enter()
    while more:
        name = scanner.key()
        if name != METADATA:
            count = len(entries)
            entry = entries[name] = Entry.__new__(Entry)
            repeated = name if len(entries) == count else repeated
            entry.shard, entry.name = shard, name
            read_fields(scanner, entry)
            if entry.shape == last_shape:  # neighbours share one tuple
                entry.shape = entry.declared_shape = last_shape
            last_shape = entry.shape
        elif has_metadata:
            raise FormatError(f"it has {METADATA} twice")
        else:
            metadata, has_metadata = read_metadata(scanner), True
        more = scanner.has_more()
    scanner.finish()
    entries = in_order(entries)
    try:
        check_places(entries, start, file_size)
    except FormatError:
        if repeated is None:
            raise
        raise FormatError(f"its header has two tensors named {repeated!r}") from None
    return entries, metadata
