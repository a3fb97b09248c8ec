"""CPU quotas, in made-up trees of control groups."""

import os

import pytest

from accelrt._io.threads import quota_under

UNIFIED = "30 24 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
VERSION_1 = (
    "31 24 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 24 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def quota(root, mounts, groups, files):
    tree = {"proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts, "proc/self/cgroup": groups}
    for name, text in (tree | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return quota_under(os.fsencode(root))


@pytest.mark.parametrize(
    ("top", "group", "limits", "expected"),
    [
        ("/", "/", {"": "150000 100000"}, 2),
        ("/", "/", {"": "max 100000"}, None),
        ("/", "/a/b", {"a/b/": "1000 100000"}, 1),
        ("/", "/a/b c/d", {"": "900 100", "a/": "300 100", "a/b c/": "max 100", "a/b c/d/": "500 100"}, 3),
        ("/", "/a", {"a/": "400 100", "b/": "100 100", "a/child/": "100 100"}, 4),
        ("/pod", "/pod/a", {"": "600 100", "a/": "500 100", "pod/a/": "100 100"}, 5),
        ("/pod", "/pods", {"": "600 100"}, 6),
        ("/", "/../other", {"": "600 100", "../other/": "100 100"}, 6),
        ("/", "/a", {"": "", "a/": "100 0"}, None),
        ("/", "/" + "a" * 5000, {}, None),
    ],
)
def test_the_tightest_unified_ancestor_counts(tmp_path, top, group, limits, expected):
    files = {f"{folder}cpu.max": f"{limit}\n" for folder, limit in limits.items()}
    assert quota(tmp_path, UNIFIED.format(top=top), f"0::{group}\n", files) == expected


@pytest.mark.parametrize(
    ("top", "limits", "expected"),
    [("/docker/id", {"": 250}, 3), ("/", {"": -1, "docker/": 200, "docker/id/": 700}, 2), ("/", {"": -1}, None)],
)
def test_version_1(tmp_path, top, limits, expected):
    files = {"cpuset/cpu.cfs_quota_us": "1", "cpuset/cpu.cfs_period_us": "100"}
    for folder, limit in limits.items():
        files[f"cpu,cpuacct/{folder}cpu.cfs_quota_us"] = f"{limit}\n"
        files[f"cpu,cpuacct/{folder}cpu.cfs_period_us"] = "100\n"
    groups = "4:cpu,cpuacct:/docker/id\n3:cpuset:/other\n0::/\n"
    assert quota(tmp_path, VERSION_1.format(top=top), groups, files) == expected


def test_with_no_proc(tmp_path):
    assert quota_under(os.fsencode(tmp_path)) is None
