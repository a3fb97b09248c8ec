"""Kernels that do nothing, for tests of what the driver is given."""

from support import stand_in

from accelrt import cuda


def ptx(*sizes, name="k", directives="", body="", before=""):
    """Each size is a number of bytes, or that and an alignment."""
    pairs = [size if isinstance(size, tuple) else (size, min(size & -size, 8)) for size in sizes]
    parameters = ", ".join(f".param .align {align} .b8 p{index}[{size}]" for index, (size, align) in enumerate(pairs))
    return (
        f".version 8.0\n.target sm_90\n.address_size 64\n{before}\n"
        f".visible .entry {name}({parameters}) {directives} {{ {body} ret; }}"
    )


def idle_kernel(signature, *sizes, **parts):
    stand_in("k", "", lambda grid, block: None)
    return cuda.Kernel(ptx(*sizes, **parts), "k", signature)


def launched(simulator, function, *arguments, **options):
    with simulator.record_launches() as launches:
        function(*arguments, **options)
    (launch,) = launches
    return launch


def address(array):
    return array.ptr.to_bytes(8, "little")
