import base64
import io
import json
from unittest.mock import Mock

import lxml.html
import numpy as np
import pytest
from PIL import Image

from yolov1_jax.config import Config
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.data.images import ImageFile
from yolov1_jax.evaluation.report import gallery, write_report
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable
from yolov1_jax.inference.drawing import label_colour
from yolov1_jax.inference.speed import Speed
from yolov1_jax.models.network import Architecture
from yolov1_jax.runtime.outputs import Outputs

CLASSES = ("<b>=1+1", "灭火器 $_$", "unseen")
OBJECT, ELSEWHERE = [100, 20, 180, 60], [10, 10, 40, 40]
# Two hits around a false positive, then a weak one. The third image's object is missed.
DETECTIONS = DetectionTable(
    np.array([0, 1, 1, 2]),
    np.array([OBJECT, ELSEWHERE, OBJECT, ELSEWHERE], np.float32),
    np.array([0.9, 0.8, 0.7, 0.1], np.float32),
    np.zeros(4, np.int32),
)
ONE_OBJECT = np.array([0]), np.array([False])
HISTORY = [{"step": 1, "loss": 3.0}, {"step": 2, "loss": float("nan")}, {"step": 2, "map": 0.5}]


def write(folder, detections=DETECTIONS, image=True, left_out=(), **options):
    if image:
        Image.new("RGB", (200, 100)).save(folder / "black.png")
    source, boxes = ImageFile(folder / "black.png"), np.array([OBJECT]) / [200, 100, 200, 100]
    records = [
        Record(f'"><i>{i}', source, 200, 100, boxes, np.array([label]), np.array([False]))
        for i, label in enumerate([0, 0, 1])
    ]
    dataset = Dataset("<u>own", CLASSES, {"val": records})
    write_report(Outputs(folder, "eval"), Scores(dataset, "val", detections, left_out), **options)
    text = (folder / "report.json").read_text("utf-8")
    page = lxml.html.fromstring((folder / "report.html").read_text("utf-8"))
    return json.loads(text, parse_constant=pytest.fail), page


def pixels(element):
    data = base64.b64decode(element.get("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data))).astype(int)


def fake_detector(confidence):
    detector = Mock(is_exported=False, image_size=448, tile=900)
    detector.model.architecture = Architecture("resnet18")
    detector.confidence_map.return_value = confidence
    return detector


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("report"),
        history=HISTORY,
        detector=fake_detector(np.array([[0, 1], [0, 0]])),
        speed=Speed(12.5, (200, 100), "JAX on 2 CPU cores"),
        config=Config(data="<i>logos", epochs=30),
    )


def test_the_numbers(report):
    numbers, _ = report
    assert numbers["ap"] == pytest.approx({CLASSES[0]: (1 + 2 / 3) / 2, CLASSES[1]: 0})
    assert numbers["map"] == pytest.approx(5 / 12)
    assert numbers["threshold"] == pytest.approx(0.4)
    assert [numbers[key] for key in ("precision", "recall", "f1")] == pytest.approx([2 / 3] * 3)
    assert numbers["confusion"] == [[2, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert numbers["errors"]["correct"] == numbers["errors"]["background"] == 0.5
    assert numbers["classes"][CLASSES[0]]["precision_curve"] == [1] * 51 + [0.6667] * 50
    assert numbers["coco"]["ap"] == pytest.approx((51 + 50 * 2 / 3) / 101 / 2)
    assert numbers["worst_misses"] == [{"image": '"><i>2', "label": CLASSES[1], "box": OBJECT}]
    (false,) = numbers["worst_false_positives"]
    assert (false["box"], false["kind"]) == (ELSEWHERE, "background")


def test_names_stay_text_and_a_class_without_objects_has_no_ap(report):
    _, page = report
    rows = [
        [cell.text_content() for cell in row[:3]] for row in page.xpath("//*[@class='classes']/tr")
    ]
    assert rows[1:] == [
        [CLASSES[0], "2", "0.833"],
        [CLASSES[1], "1", "0.000"],
        ["unseen", "0", "n/a"],
    ]
    assert page.findtext(".//h1") == "<u>own, val"
    assert page.xpath("//small/text()") == ['"><i>1', '"><i>2']


def test_the_page_needs_no_other_file(report):
    links = [link for _, _, link, _ in report[1].iterlinks()]
    assert len(links) == 8  # two charts, and two images of each mistake and of the grid
    assert all(link.startswith("data:image/") for link in links)


def test_the_recipe_and_the_speed_are_named(report):
    numbers, page = report
    assert [" ".join(row.text.split()) for row in page.xpath("//dd")] == [
        "resnet18",
        "448 px, on a 7×7 grid, from tiles of 900 px and the whole image",
        "30 epochs on the train split of <i>logos",
        "12.5 ms for a 200×100 image, or 80.0 a second, in JAX on 2 CPU cores",
    ]
    assert (numbers["recipe"]["epochs"], numbers["speed"]["milliseconds"]) == (30, 12.5)


@pytest.mark.parametrize(
    ("box", "least_width"),
    [([2300, 900, 2340, 930], 200), ([0, 2970, 40, 3000], 200), ([400, 90, 1600, 130], 900)],
    ids=["small", "in a corner", "a line of text"],
)
def test_a_miss_is_enlarged_and_outlined(tmp_path, box, least_width):
    photo = Image.new("L", (2400, 3000))
    photo.paste(255, box)
    photo.save(tmp_path / "page.jpg")
    boxes = np.array([box]) / (photo.size * 2)
    record = Record("page", ImageFile(tmp_path / "page.jpg"), *photo.size, boxes, *ONE_OBJECT)
    scores = Scores(Dataset("d", CLASSES, {"val": [record]}), "val", DETECTIONS.select([]))
    images = gallery.mistake_images(scores, {"image": "page", "label": CLASSES[0], "box": box})
    close_up = pixels({"src": images["close_up"]})
    rows, columns = np.nonzero(close_up.min(axis=-1) > 230)
    assert np.ptp(columns) > least_width
    outline = np.abs(close_up - label_colour(gallery.MISTAKE)).max(axis=-1) < 50
    for drawn, white in zip(np.nonzero(outline), (rows, columns), strict=True):
        np.testing.assert_allclose([drawn.min(), drawn.max()], [white.min(), white.max()], atol=9)


@pytest.mark.parametrize("box", [[150, 80, 20, 10], [-90, -90, -50, -50], [5, 5, 5, 5]])
def test_a_broken_box_from_a_result_file_is_shown(tmp_path, box):
    detections = DETECTIONS._replace(boxes=np.array([OBJECT, box, OBJECT, box], np.float32))
    assert len(write(tmp_path, detections)[1].xpath("//figcaption/img")) == 2


def test_the_confident_cell_is_lit(report):
    red = pixels(report[1].xpath("//img[@alt='The grid']")[0])[..., 0]
    assert (red[[20, 20, 220, 220], [20, 460, 20, 460]] > 100).tolist() == [0, 1, 0, 0]


def test_no_detections(tmp_path):
    detector = fake_detector(np.zeros((7, 7)))
    numbers, _ = write(tmp_path, DETECTIONS.select(DETECTIONS.scores > 1), detector=detector)
    assert (numbers["map"], numbers["threshold"], numbers["precision"]) == (0, None, None)
    assert len(numbers["worst_misses"]) == 3


def test_a_class_that_is_left_out_is_not_missed(tmp_path):
    numbers, _ = write(tmp_path, left_out=[CLASSES[1]])
    assert (numbers["map"], numbers["recall"]) == pytest.approx((5 / 6, 1))
    assert numbers["worst_misses"] == []


def test_an_image_that_has_gone_does_not_cost_the_report(tmp_path):
    _, page = write(tmp_path, image=False)
    assert not page.xpath("//img")
    assert len(page.xpath("//figcaption")) == 2
