import json
import os
import struct
import subprocess
import sys
import zlib

import pytest

from yolov1_jax.errors import UserError

SIZE = (200, 100)
ROW = "0 0.5 0.5 0.1 0.1\n"

UNDER_A_CAP = """
import json, resource, sys
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
messages = []
for folder in sys.argv[1:]:
    try:
        messages.append(str(load_dataset(folder).classes))
    except UserError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    header = struct.pack(">I", 13) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return b"\x89PNG\r\n\x1a\n" + header + b"\0\0\0\0IDAT"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(files):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    laughs = f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]>' + files.xml(("&e9;", 1, 1, 9, 9))
    aliases = "a0: &a0 [x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12)
    )
    cases = {  # a number is the size of an empty file
        "pixels": ({"b.png": png_header(13_000, 13_000), "b.txt": ROW}, "limit of 150,000,000"),
        "more pixels": ({"b.png": png_header(10**6, 10**6), "b.txt": ROW}, "limit of 150,000,000"),
        "xml size": ({"a.xml": 2**32}, "limit of 16 MiB"),
        "txt size": ({"a.txt": 2**32}, "limit of 16 MiB"),
        "json size": ({"x.json": 2**32}, "limit of 1024 MiB"),
        "yaml size": ({"a.txt": ROW, "data.yaml": 2**32}, "limit of 0.5 MiB"),
        "objects": ({"a.txt": ROW * 800_000}, "limit of 20,000"),
        "faults": ({"a.txt": "x\n" * 4_000_000}, "limit of 20,000"),
        "classes": ({"a.txt": ROW, "classes.txt": "x\n" * 4_000_000}, "limit of 10,000"),
        "class id": ({"a.txt": "1e15 0.5 0.5 0.1 0.1"}, "not a class id"),
        "xml depth": ({"a.xml": "<a>" * 100_000}, "nested past the limit"),
        "json depth": ({"x.json": "[" * 100_000}, "nested past the limit"),
        "yaml depth": ({"a.txt": ROW, "data.yaml": "[" * 100_000}, "nested past the limit"),
        "entities": ({"a.xml": laughs}, "entit"),
        "aliases": ({"a.txt": ROW, "data.yaml": aliases + "names: *a12"}, "`names`"),
    }
    for case, (content, _) in cases.items():
        for name, value in ({"a.jpg": SIZE} | content).items():
            files.write({f"{case}/{name}": b"" if isinstance(value, int) else value})
            if isinstance(value, int):
                os.truncate(files.root / case / name, value)
    folders = [str(files.root / case) for case in cases]
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *folders], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for (_, expected), message in zip(cases.values(), json.loads(done.stdout), strict=True):
        assert expected in message.replace(str(files.root), "")


def test_a_thousand_objects_are_all_read(files):
    objects = [("cat", 1 + n % 100, 1 + n // 100, 150, 90) for n in range(1000)]
    found = files.objects(files.load({"a.jpg": SIZE, "a.xml": files.xml(*objects)}))
    assert found["a"] == [("cat", n % 100, n // 100, 150, 90) for n in range(1000)]


def test_an_entity_never_reads_another_file(files, tmp_path):
    (tmp_path / "private").write_text("hunter2")
    doctype = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(tmp_path / "private").as_uri()}">]>'
    with pytest.raises(UserError, match="entities are never resolved") as refusal:
        files.load({"a.jpg": SIZE, "a.xml": doctype + files.xml(("&x;", 1, 1, 9, 9))})
    assert "hunter2" not in str(refusal.value)


def test_a_yaml_tag_runs_nothing(files, tmp_path):
    text = f"names: [cat]\ndownload: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    assert files.load({"a.jpg": SIZE, "a.txt": ROW, "data.yaml": text}).classes == ("cat",)
    assert not (tmp_path / "ran").exists()
