import subprocess
import sys

import pytest

from yolov1_jax.runtime import heap

# A process of its own, because the allocator's settings cannot be undone.
SCRIPT = """
import pathlib
from yolov1_jax.runtime import heap

def resident():
    print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) // 256)

heap.keep_freed_memory()
heap.release_stranded_memory()
for _ in range(2):
    b"x" * 400_000_000
    resident()
    heap.release_stranded_memory()
    resident()
"""


@pytest.mark.skipif(not heap._glibc(), reason="the heap is left alone on this machine")
def test_freed_memory_is_kept_unless_the_heap_has_grown():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT])
    assert [int(megabytes) > 300 for megabytes in output.split()] == [True, False, True, True]
