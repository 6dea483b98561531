import numpy as np
import pytest
from PIL import Image

from yolov1_jax.data.images import read_image
from yolov1_jax.errors import UserError

SIZE = (200, 100)
CAT = ("cat", 21, 11, 60, 90)
READ = ("cat", 20, 10, 60, 90)
PART = (
    "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    "</bndbox></part>"
)


def test_pixels_count_from_one(files):
    dataset = files.load({"a.jpg": SIZE, "a.xml": files.xml(CAT, ("dog", 1, 1, 200, 100))})
    np.testing.assert_array_equal(
        dataset.splits["train"][0].boxes, [[0.1, 0.1, 0.3, 0.9], [0, 0, 1, 1]]
    )
    assert (dataset.classes, dataset.protocol) == (("cat", "dog"), "area")


@pytest.mark.parametrize(
    "spell",
    [
        lambda xml: xml(("cat", "21.0", " 11 ", "60,0", "9e1")),
        lambda xml: xml(CAT, size=None),
        lambda xml: xml(CAT, size=(0, 0)),
        lambda xml: xml(CAT, head="<filename>other.png</filename>"),
        lambda xml: xml((*CAT, PART)),
        lambda xml: xml(("\n\tc<!-- note -->at ", *CAT[1:])),
        lambda xml: "\ufeff" + xml(CAT).replace("\n", "\r\n"),
        lambda xml: '\n<?xml version="1.0"?>' + xml(CAT),
        lambda xml: xml(CAT).encode("utf-16"),
        lambda xml: xml(CAT).replace("<annotation>", '<annotation xmlns="urn:voc">'),
    ],
)
def test_other_spellings_read_like_a_clean_file(files, spell):
    dataset = files.load({"a.jpg": SIZE, "a.xml": spell(files.xml)})
    assert (files.objects(dataset), dataset.problems) == ({"a": [READ]}, [])


def test_zero_is_clipped_and_difficult_is_kept(files):
    xml = files.xml(("cat", 0, 0, 201, 50, "<difficult>1</difficult>"), CAT)
    dataset = files.load({"a.jpg": SIZE, "a.xml": xml})
    assert files.objects(dataset) == {"a": [("cat", 0, 0, 200, 50), READ]}
    assert dataset.splits["train"][0].difficult.tolist() == [True, False]
    assert not dataset.problems


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((60, 11, 21, 90), "inverted"),
        ((30, 30, 30, 30), "no area"),
        ((0.1, 0.1, 0.5, 0.5), "normalised"),
        ((300, 11, 400, 90), "outside"),
        (("nan", 11, 60, 90), "<xmin> is 'nan'"),
    ],
)
def test_a_faulty_object_is_named_with_its_line(files, box, cause):
    dataset = files.load({"a.jpg": SIZE, "a.xml": files.xml(CAT, ("cat", *box))})
    [problem] = dataset.problems
    assert (problem.file, problem.line) == (str(files.root / "a.xml"), 3)
    assert cause in problem.message
    assert files.objects(dataset) == {"a": [READ]}


def test_a_image_with_only_faulty_objects_is_not_background(files):
    faulty = files.xml(("cat", 60, 11, 21, 90))
    images = {f"{name}.jpg": SIZE for name in "abcd"}
    labels = {"a.xml": files.xml(CAT), "b.xml": faulty, "c.xml": files.xml(), "d.xml": "<annot"}
    dataset = files.load(images | labels)
    assert files.objects(dataset) == {"a": [READ], "c": []}
    assert sorted(problem.file[-5:] for problem in dataset.problems) == ["b.xml", "d.xml"]


def test_gbk_is_read_when_declared_or_named(files):
    xml = files.xml(("灭火器 Big", *CAT[1:]))
    declared = '<?xml version="1.0" encoding="GBK"?>' + xml
    assert files.load({"图.jpg": SIZE, "图.xml": declared.encode("gbk")}).classes == ("灭火器 Big",)
    for text in (xml, declared.replace("GBK", "UTF-8")):
        with pytest.raises(UserError, match=r"图\.xml.*--encoding"):
            files.load({"图.xml": text.encode("gbk")})
        assert files.load({}, encoding="gbk").classes == ("灭火器 Big",)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled", ["upright", "as stored"])
def test_boxes_stay_on_their_pixels_under_exif(files, orientation, labelled):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[10:30, 20:80] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    files.root.mkdir()
    Image.fromarray(pixels).save(files.root / "a.png", exif=exif)
    left, top, right, bottom = Image.fromarray(read_image(files.root / "a.png")[0]).getbbox()
    xml = files.xml(("cat", 21, 11, 80, 30))
    if labelled == "upright":
        xml = files.xml(("cat", left + 1, top + 1, right, bottom), size=(100, 200))
    dataset = files.load({"a.xml": xml})
    assert files.objects(dataset) == {"a": [("cat", left, top, right, bottom)]}
    assert len(dataset.problems) == (labelled == "as stored")


@pytest.mark.parametrize(
    ("stated", "box", "expected"),
    [((400, 200), (41, 21, 120, 180), READ), ((416, 416), CAT[1:], READ)],
)
def test_a_wrong_size_is_reported(files, stated, box, expected):
    dataset = files.load({"a.jpg": SIZE, "a.xml": files.xml(("cat", *box), size=stated)})
    assert files.objects(dataset) == {"a": [expected]}
    assert "stated size" in dataset.problems[0].message


def test_a_devkit_joins_its_years_and_tests_on_2007(files):
    content = {}
    for year, sets in {
        "VOC2007": {"train": ["07a"], "val": ["07b"], "test": ["07c"]},
        "VOC2012": {"train": ["12b", "12a"], "val": ["12c"], "test": ["12d"]},
    }.items():
        for split, names in sets.items():
            content[f"{year}/ImageSets/Main/{split}.txt"] = "\n".join(names)
            content[f"{year}/ImageSets/Main/train_{split}.txt"] = "07c -1"
            content[f"{year}/ImageSets/Layout/{split}.txt"] = "07c 1"
            for name in names:
                content[f"{year}/JPEGImages/{name}.jpg"] = SIZE
                content[f"{year}/Annotations/{name}.xml"] = files.xml(CAT)
    dataset = files.load(content)
    expected = {"train": ["07a", "12a", "12b"], "val": ["07b", "12c"], "test": ["07c"]}
    assert (files.ids(dataset), dataset.protocol) == (expected, "voc07")
    assert "VOC2007 and VOC2012" in dataset.notes[0]
    assert [problem.file[-7:] for problem in dataset.problems] == ["12d.xml"]
    assert files.load({}, "VOC2007").protocol == "voc07"
    assert files.load({}, "VOC2012").protocol == "area"


def test_labels_alone_are_enough_for_scoring(files):
    content = {"Annotations/a.xml": files.xml(CAT), "ImageSets/Main/test.txt": "a"}
    dataset = files.load(content, need_images=False)
    assert (files.ids(dataset), files.objects(dataset)) == ({"test": ["a"]}, {"a": [READ]})
    with pytest.raises(UserError, match="no images"):
        files.load({})


def test_a_renamed_label_file_finds_its_image_by_filename(files):
    xml = files.xml(CAT, head=r"<filename>C:\photos\a.jpg</filename>")
    assert files.objects(files.load({"images/a.jpg": SIZE, "xml/1.xml": xml})) == {"a": [READ]}
