import numpy as np
import pytest
from etils import epath

from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.comp4 import format_results, read_results
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable

IDS = ("000001", "走廊 2", "a/1")


def dataset(*classes):
    nothing = np.empty((0, 4)), np.empty(0, int), np.empty(0, bool)
    return Dataset("d", classes, {"test": [Record(id, None, 100, 50, *nothing) for id in IDS]})


def write_results(folder, detections, data, split):
    for name, content in format_results(Scores(data, split, detections)):
        (folder / name).write_bytes(content)


@pytest.fixture
def folder(tmp_path):
    return epath.Path(tmp_path)


def test_boxes_are_written_in_vocs_pixels(folder):
    detections = DetectionTable(
        np.array([0]), np.array([[0, 4.5, 100, 50]]), np.array([0.25]), np.array([1])
    )
    write_results(folder, detections, dataset("cat", "fire door"), "test")
    assert (folder / "comp4_det_test_cat.txt").read_text() == ""
    id, *numbers = (folder / "comp4_det_test_fire door.txt").read_text().split()
    assert (id, list(map(float, numbers))) == ("000001", [0.25, 1, 5.5, 100, 50])


def test_any_class_name_and_close_scores_survive_a_round_trip(folder):
    data = dataset("../up", "a\\b:*", "灭火器", "Cat", "cat", "50%25", "x_det_val_y", "v1.txt")
    labels = np.arange(8)
    scores = np.float32(0.001) + labels.astype(np.float32) * np.spacing(np.float32(0.001))
    detections = DetectionTable(labels % 3, labels[:, None] + [-9.25, 2, 300.5, 40], scores, labels)
    write_results(folder, detections, data, "test")
    assert len({file.name.lower() for file in folder.iterdir()}) == 8
    back, left_out = read_results(folder, data, "test")
    assert left_out == []
    for column, expected in zip(
        back._replace(scores=back.scores.astype("f")), detections, strict=True
    ):
        np.testing.assert_array_equal(column, expected)


def test_a_file_saved_on_windows_reads_as_a_clean_one(folder):
    text = "\ufeff000001\t0.5  -3 2 30 40 \r\n\r\n 走廊 2 1e-2 1 1 9 9"
    (folder / "comp4_1f3a-77_det_test_dog.txt").write_bytes(text.encode())
    detections, left_out = read_results(folder, dataset("cat", "dog"), "test")
    assert left_out == ["cat"]
    assert detections.boxes.tolist() == [[-4, 1, 30, 40], [0, 0, 9, 9]]
    assert (detections.images.tolist(), detections.labels.tolist()) == ([0, 1], [1, 1])


def test_only_the_files_of_the_split_are_read(folder):
    (folder / "comp4_det_test_cat.txt").write_text("000001 0.5 1 1 9 9")
    (folder / "comp4_det_val_cat.txt").write_text("elsewhere 0.9 1 1 9 9")
    assert read_results(folder, dataset("cat"), "test")[0].scores.tolist() == [0.5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"000001 0.5 1 1 9", "cat.txt, line 2: expected"),
        (b"000001 0,5 1 1 9 9", "cat.txt, line 2: expected"),
        (b"000001 nan 1 1 9 9", "cat.txt, line 2: expected"),
        (b"1 0.5 1 1 9 9", "line 2: the test split has no image '1'; its ids look like '000001'"),
        ("走廊 2 0.5 1 1 9 9".encode("gbk"), "cat.txt is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(folder, line, message):
    (folder / "comp4_det_test_cat.txt").write_bytes(b"000001 0.5 1 1 9 9\n" + line)
    with pytest.raises(UserError, match=message):
        read_results(folder, dataset("cat"), "test")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat.txt"], "holds no result file"),
        (["comp4_det_test_bird.txt"], "for a class of the dataset"),
        (["comp3_det_test_cat.txt", "comp4_det_test_cat.txt"], "both for 'cat'"),
        (["comp4_det_train_cat.txt", "comp4_det_val_cat.txt"], "none for test"),
    ],
)
def test_an_unusable_folder_is_explained(folder, names, message):
    for name in names:
        (folder / name).touch()
    with pytest.raises(UserError, match=message):
        read_results(folder, dataset("cat"), "test")
