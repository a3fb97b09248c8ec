"""A FUSE file system that behaves as the mounts of object stores do: no truncate, and writes only in order.

Run as a program, it mounts itself on a folder and serves until that is unmounted. The start of a file's name sets more:
"lenient" can be opened for writing without being replaced, and "failing" fails in sync, close and, once written, stat.
"""

import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

# From <linux/fuse.h> and <sys/mount.h>.
OPERATIONS = {
    1: "lookup",
    3: "getattr",
    4: "setattr",
    10: "unlink",
    12: "rename",
    14: "open",
    15: "read",
    16: "write",
    17: "statfs",
    18: "release",
    20: "fsync",
    25: "flush",
    26: "init",
    35: "create",
}
UNANSWERED = (2, 36, 42)
ROOT_NODE, SETS_SIZE, ATOMIC_O_TRUNC, BIG_WRITES, DIRECT_IO, MNT_DETACH = 1, 1 << 3, 1 << 3, 1 << 5, 1, 2
REQUEST, REPLY, TRANSFER = struct.Struct("IIQQ16x"), struct.Struct("IiQ"), struct.Struct("8xQI20x")
LARGEST_WRITE = 128 << 10


def refusal(code):
    return OSError(code, os.strerror(code))


@dataclass
class Object:
    name: bytes
    content: bytearray = field(default_factory=bytearray)

    def fail_if_asked(self):
        if self.name.startswith(b"failing") and self.content:
            raise refusal(errno.EIO)


class Store:
    """Each operation takes a node and the request's body, and returns the reply's."""

    def __init__(self):
        self.objects, self.nodes = {}, {}

    def attributes(self, node):
        size = 0 if node == ROOT_NODE else len(self.objects[node].content)
        mode = stat.S_IFDIR | 0o755 if node == ROOT_NODE else stat.S_IFREG | 0o644
        return struct.pack("3Q36x4I4xI4x", node, size, -(-size // 512), mode, 1, os.getuid(), os.getgid(), 4096)

    def init(self, node, body):
        return struct.pack("4I4xI40x", 7, 31, 0, ATOMIC_O_TRUNC | BIG_WRITES, LARGEST_WRITE)

    def statfs(self, node, body):
        return struct.pack("40x3I28x", 4096, 255, 4096)

    def node_of(self, name):
        if name not in self.nodes:
            raise refusal(errno.ENOENT)
        return self.nodes[name]

    def lookup(self, node, body):
        found = self.node_of(body.rstrip(b"\0"))
        return struct.pack("Q32x", found) + self.attributes(found)

    def getattr(self, node, body):
        if node != ROOT_NODE:
            self.objects[node].fail_if_asked()
        return bytes(16) + self.attributes(node)

    def setattr(self, node, body):
        if struct.unpack_from("I", body)[0] & SETS_SIZE:
            raise refusal(errno.EOPNOTSUPP)
        return self.getattr(node, body)

    def create(self, node, body):
        name, made = body[16:].rstrip(b"\0"), ROOT_NODE + 1 + len(self.objects)
        self.objects[made], self.nodes[name] = Object(name), made
        return self.lookup(node, name) + struct.pack("8xI4x", DIRECT_IO)

    def open(self, node, body):
        (flags,), found = struct.unpack_from("I", body), self.objects[node]
        if flags & os.O_TRUNC:
            found.content.clear()
        elif flags & os.O_ACCMODE != os.O_RDONLY and found.content and not found.name.startswith(b"lenient"):
            raise refusal(errno.EPERM)
        return struct.pack("8xI4x", DIRECT_IO)

    def read(self, node, body):
        offset, size = TRANSFER.unpack_from(body)
        return self.objects[node].content[offset : offset + size]

    def write(self, node, body):
        offset, size = TRANSFER.unpack_from(body)
        if offset != len(self.objects[node].content):
            raise refusal(errno.EINVAL)
        self.objects[node].content += body[TRANSFER.size :]
        return struct.pack("I4x", size)

    def flush(self, node, body):
        self.objects[node].fail_if_asked()
        return b""

    fsync = flush

    def release(self, node, body):
        return b""

    def unlink(self, node, body):
        del self.nodes[body.rstrip(b"\0")]
        return b""

    def rename(self, node, body):
        old, new, _ = body[8:].split(b"\0")
        self.nodes[new] = self.nodes.pop(old)
        return b""


def serve(device):
    store = Store()
    while True:
        try:
            request = os.read(device, 2 * LARGEST_WRITE)
        except OSError as error:
            if error.errno == errno.ENODEV:  # unmounted
                return
            raise
        _, operation, number, node = REQUEST.unpack_from(request)
        if operation in UNANSWERED:
            continue
        try:
            if operation not in OPERATIONS:
                raise refusal(errno.ENOSYS)
            code, body = 0, getattr(store, OPERATIONS[operation])(node, request[REQUEST.size :])
        except OSError as error:
            code, body = -error.errno, b""
        os.write(device, REPLY.pack(REPLY.size + len(body), code, number) + body)


def mount(folder):
    device, libc = os.open("/dev/fuse", os.O_RDWR), ctypes.CDLL(None, use_errno=True)
    options = f"fd={device},rootmode={stat.S_IFDIR:o},user_id={os.getuid()},group_id={os.getgid()}"
    if libc.mount(b"objects", os.fsencode(folder), b"fuse", ctypes.c_ulong(0), options.encode()):
        raise refusal(ctypes.get_errno())
    return device


@pytest.fixture(scope="module")
def object_store(tmp_path_factory):
    """The folder that it is mounted on."""
    folder, environment = tmp_path_factory.mktemp("objects"), {**os.environ, "LD_PRELOAD": ""}
    with subprocess.Popen([sys.executable, __file__, folder], stdout=subprocess.PIPE, env=environment) as server:
        if (answer := server.stdout.readline().decode().strip()) != "mounted":
            pytest.skip(f"needs to mount a FUSE file system: {answer}")
        yield folder
        ctypes.CDLL(None).umount2(os.fsencode(folder), MNT_DETACH)
        server.kill()


if __name__ == "__main__":
    try:
        mounted = mount(sys.argv[1])
    except OSError as failure:
        print(failure)
    else:
        print("mounted", flush=True)
        serve(mounted)
