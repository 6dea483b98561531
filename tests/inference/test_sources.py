from pathlib import Path

import pytest

from yolov1_jax.inference.sources import find_sources, without_password


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(files, *words):
        for file in map(Path, files):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        sources, errors = find_sources(words, lambda _: False)
        assert not errors
        return sources

    return find


def test_a_folder_gives_its_images_and_videos_at_any_depth(find):
    files = ["in/b.JPG", "in/a/c.MOV", "in/b.xml", "in/._b.JPG", "in/__MACOSX/b.JPG"]
    assert [(s.kind, s.path, s.relative, s.name) for s in find(files, "in")] == [
        ("video", "in/a/c.MOV", "a/c.MOV", "a/c"),
        ("image", "in/b.JPG", "b.JPG", "b"),
    ]


def test_patterns_keep_the_order_given_and_name_each_file_once(find):
    sources = find(["a/1.jpg", "a/b/2.jpg", "a/3.png"], "a/3.png", "**/*.jpg", "./a")
    assert [source.path for source in sources] == ["a/3.png", "a/1.jpg", "a/b/2.jpg"]


def test_what_exists_is_neither_a_pattern_nor_a_camera(find):
    sources = find(["0/[1].jpg", "0/1.jpg", "1/x.jpg"], "0/[1].jpg", "1", "2", "camera:1")
    assert [source.path for source in sources] == ["0/[1].jpg", "1/x.jpg", "camera:2", "camera:1"]


def test_names_differ_whatever_the_suffix_or_case(find):
    files = ["a.jpg", "A.png", "a-2.jpg"]
    assert [source.name for source in find(files, *files)] == ["a", "A-3", "a-2"]


def test_names_never_lead_out_of_the_output_folder(find, monkeypatch):
    find(["a/1.jpg", "b/1.jpg"])
    monkeypatch.chdir("a")
    assert [source.name for source in find([], "1.jpg", "../b/1.jpg")] == ["a/1", "b/1"]


def test_pages_and_an_image_of_the_same_name_stay_apart(find):
    files = ["a.pdf", "a-page-0001.jpg"]
    assert [source.stem(1) for source in find(files, *files)] == ["a-2-page-0001", "a-page-0001"]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:s3cret@127.0.0.1:554/live", "rtsp://127.0.0.1:554/live"),
        ("rtsp://admin:s3/c@r#et@127.0.0.1/live", "rtsp://127.0.0.1/live"),
        ("admin:s3cret@127.0.0.1/live", "127.0.0.1/live"),
        ("http://127.0.0.1/v?user=a&PWD=s3cret&n=1", "http://127.0.0.1/v?user=a&PWD=***&n=1"),
        ("rtsp://127.0.0.1/user=a_password=s3cret", "rtsp://127.0.0.1/user=a_password=***"),
        ("photos/a@2x.png", "photos/a@2x.png"),
    ],
)
def test_an_address_is_shown_without_its_password(address, shown):
    assert without_password(address) == shown
    assert "s3" not in repr(find_sources([address], lambda _: False))
