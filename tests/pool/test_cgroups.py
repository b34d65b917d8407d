from types import SimpleNamespace

import pytest
import torch

from napari_brickpool.pool import devices

HOST, NO_CAP = 10**9, 9223372036854771712
V1 = "rss 1\ntotal_cache 500\ntotal_rss 100\ntotal_shmem 20\n"
V2 = "anon 100\nfile 500\nshmem 20\n"


@pytest.mark.parametrize(
    ("membership", "caps", "free"),
    [
        ("0::/", {"memory.max": 1000}, 880),
        ("0::/", {"memory.max": "max"}, HOST),
        ("0::/job/step", {"job/memory.max": 900, "job/step/memory.max": "max"}, 780),
        ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": 1000}, 880),
        ("4:memory:/", {"memory/memory.limit_in_bytes": NO_CAP}, HOST),
        ("4:cpu,memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 100}, 0),
        (None, {}, HOST),
    ],
)
def test_a_containers_cap_limits_free_memory(tmp_path, monkeypatch, membership, caps, free):
    monkeypatch.setattr(devices, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(devices, "CGROUP_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(devices, "_promises", [])
    monkeypatch.setattr(devices.psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST))
    if membership:
        (tmp_path / "own").write_text(membership + "\n")
    for name, cap in caps.items():
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{cap}\n")
        file.with_name("memory.stat").write_text(V2 if file.name == "memory.max" else V1)
    assert devices.free_memory(torch.device("cpu")) == free
