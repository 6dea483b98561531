import pytest

from yolov1_jax.errors import UserError

SIZE = (200, 100)
BOX = [20, 10, 40, 80]
CAT, DOG = ("cat", 20, 10, 60, 90), ("dog", 20, 10, 60, 90)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/ann/all.json", "{}/img"),
    ],
)
def test_classes_go_by_name_and_images_by_split(files, labels, images):
    dataset = files.load(
        {
            labels.format("train"): files.coco({"1.jpg": [(90, BOX)]}, {90: "cat", 3: "dog"}),
            labels.format("val"): files.coco({"1.jpg": [(90, BOX)]}, {3: "cat", 90: "dog"}),
            images.format("train") + "/1.jpg": SIZE,
            images.format("val") + "/1.jpg": SIZE,
        }
    )
    assert (dataset.classes, dataset.problems) == (("dog", "cat"), [])
    assert list(files.objects(dataset).values()) == [[CAT], [DOG]]
    assert f"{images.format('val')}/1.jpg" in str(dataset.splits["val"][0].image)


def test_crowds_polygons_and_ids_as_text(files):
    content = files.coco({r"D:\x\a.jpg": [("1", BOX), (1.0, [])]}, {0: "pets", 1: "cat"})
    content["categories"][1]["supercategory"] = "pets"
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][1]["segmentation"] = [[20, 50, 40, 10, 60, 90]]
    dataset = files.load(
        {"annotations/x.json": content, "images/a.jpg": SIZE}, "annotations/x.json"
    )
    assert (dataset.classes, files.objects(dataset)) == (("cat",), {"a": [CAT, CAT]})
    assert dataset.splits["train"][0].difficult.tolist() == [True, False]


def test_every_lost_object_is_reported(files):
    objects = [(1, BOX), (2, BOX), (1, [1, 2, 3]), (1, [9, 9, -4, 4]), (1, BOX)]
    content = files.coco({"a.jpg": objects, "gone.jpg": [(1, BOX)]}, {1: "cat"})
    content["annotations"][4]["image_id"] = 77
    dataset = files.load({"x.json": content, "a.jpg": SIZE})
    assert files.objects(dataset) == {"a": [CAT]}
    messages = "\n".join(problem.message for problem in dataset.problems)
    assert all(f"annotation {number}:" in messages for number in (1, 2, 3, 4))
    assert "gone" in messages


def test_a_file_for_the_whole_dataset_does_not_double_its_splits(files):
    def listing(*names):
        return files.coco({f"{name}.jpg": [(1, BOX)] for name in names}, {1: "cat"})

    labels = {"all.json": listing("a", "b"), "train.json": listing("a"), "val.json": listing("b")}
    dataset = files.load(labels | {"images/a.jpg": SIZE, "images/b.jpg": SIZE})
    assert files.ids(dataset) == {"train": ["a"], "val": ["b"]}
    assert (files.objects(dataset), dataset.problems) == ({"a": [CAT], "b": [CAT]}, [])


def test_a_cut_file_is_named_with_its_line(files):
    with pytest.raises(UserError, match=r"x\.json, line 2: not valid JSON"):
        files.load({"x.json": '{"images":\n[{"id', "a.jpg": SIZE})
