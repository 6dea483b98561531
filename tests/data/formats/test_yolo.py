import pytest

from yolov1_jax.errors import UserError

SIZE = (200, 100)
ROW = "1 0.2 0.5 0.2 0.8"
READ = ("dog", 20, 10, 60, 90)
NAMES = "names: [cat, dog]\n"


def one_image(files, labels, more=None, **options):
    content = {"a.jpg": SIZE, "a.txt": labels} | (more or {"classes.txt": "cat\ndog\n"})
    return files.load(content, **options)


def two_splits(train, val, train_labels=None, val_labels=None):
    return {
        f"{train}/a.jpg": SIZE,
        f"{val}/b.jpg": SIZE,
        f"{train_labels or train}/a.txt": ROW,
        f"{val_labels or val}/b.txt": ROW,
    }


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        "\ufeff1\t0.2\t0.5  0.2 0.8 \r\n\r\n",
        "#boxes\r1.0 .2 5e-1 0.2 0.8 # a dog",
        "1 0,2 0,5 0,2 0,8",
        "1,0.2,0.5,0.2,0.8",
        "1, 0.2, 0.5, 0.2, 0.8",
        f"{ROW} 0.97",
        "1 0.1 0.5 0.2 0.1 0.3 0.9",
    ],
)
def test_other_spellings_read_like_a_clean_file(files, text):
    dataset = one_image(files, text)
    assert (files.objects(dataset), dataset.problems) == ({"a": [READ]}, [])


def test_a_small_overshoot_is_clipped_quietly(files):
    dataset = one_image(files, "0 0.5 0.5 1.003 1.003")
    assert (files.objects(dataset), dataset.problems) == ({"a": [("cat", 0, 0, 200, 100)]}, [])


def test_keypoints_are_not_a_polygon(files):
    settings = {"data.yaml": NAMES + "kpt_shape: [1, 2]"}
    assert files.objects(one_image(files, f"{ROW} 0.9 0.9", settings)) == {"a": [READ]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 40 50 40 80", "pixels"),
        ("1 0.2 0.5 -0.2 0.8", "inverted"),
        ("1 0.2 0.5 0 0.8", "no area"),
        ("2 0.2 0.5 0.2 0.8", "class 2 has no name"),
        ("0.5 0.2 0.5 0.2 0.8", "not a class id"),
        ("1 0.2 0.5 0.2", "five numbers"),
        ("1 0.2 nan 0.2 0.8", "five numbers"),
        ("0 0 0 2 2 2 2 0 cat 0", "rotated"),
    ],
)
def test_a_faulty_row_is_named_with_its_line(files, row, cause):
    dataset = one_image(files, f"{ROW}\n\n{row}")
    [problem] = dataset.problems
    assert (problem.file, problem.line) == (str(files.root / "a.txt"), 3)
    assert cause in problem.message
    assert files.objects(dataset) == {"a": [READ]}


@pytest.mark.parametrize(
    ("more", "classes"),
    [
        ({"data.yaml": "names: [no, 007, 1.10, null]"}, ("no", "007", "1.10", "null")),
        ({"data.yaml": "names:\xa0[cat,\xa0dog]"}, ("cat", "dog")),
        ({"my.yml": "names:\n\t1: Fire Door\n\t0: 灭火器"}, ("灭火器", "Fire Door")),
        ({"classes.txt": "\ufeffFire Door\r\n\r\n灭火器\t\r\n"}, ("Fire Door", "灭火器")),
        ({"coco.names": "x\ny", "my.names": "a\nb", "my.data": "names = d/my.names"}, ("a", "b")),
        ({"README.txt": "1 2 3"}, ("0", "1")),
    ],
)
def test_class_names_are_as_typed(files, more, classes):
    assert one_image(files, ROW, more).classes == classes


def test_names_in_another_encoding_need_the_option(files):
    with pytest.raises(UserError, match=r"classes\.txt.*--encoding"):
        one_image(files, ROW, {"classes.txt": "猫\n狗".encode("gbk")})
    assert files.load({}, encoding="gbk").classes == ("猫", "狗")


def test_each_folder_follows_its_own_class_list(files):
    lists = {"train/classes.txt": "cat\ndog", "val/classes.txt": "dog\ncat"}
    found = files.objects(files.load(two_splits("train", "val") | lists))
    assert (found["a"][0][0], found["b"][0][0]) == ("dog", "cat")


def test_class_lists_that_disagree_are_never_settled_silently(files):
    with pytest.raises(UserError, match="different classes"):
        one_image(files, ROW, {"a.names": "cat\ndog", "b.names": "dog\ncat"})
    dataset = files.load({"data.yaml": NAMES, "classes.txt": "dog\ncat"})
    assert "differs" in dataset.problems[0].message


ROBOFLOW = two_splits("train/images", "valid/images", "train/labels", "valid/labels")
ULTRALYTICS = two_splits("images/train", "images/val", "labels/train", "labels/val")


@pytest.mark.parametrize(
    ("content", "paths"),
    [
        (ROBOFLOW, "train: ../train/images\nval: ../valid/images"),
        (ROBOFLOW, "train: /home/me/train/images\nval: /home/me/val/images"),
        (ROBOFLOW, 'train: "D:\\new\\train\\images"\nval: D:\\new\\Valid\\images\\'),
        (ULTRALYTICS, "path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:"),
        (ULTRALYTICS, "train: /old/train/images\nval: /old/valid/images"),
        (ULTRALYTICS, ""),
        (two_splits("monday", "friday"), "train: [monday]\nval: friday"),
        (two_splits("obj_Train_data", "obj_Validation_data"), ""),
        (two_splits("训练集/图片", "验证集/图片", "训练集/标签", "验证集/标签"), ""),
        (
            two_splits("images", "images", "labels", "labels")
            | {"one.txt": "./images/a.jpg", "two.txt": r"C:\x\images\B.JPG"},
            "train: one.txt\nval: /x/two.txt",
        ),
        (
            two_splits("obj", "obj") | {"train.txt": "data/obj/a.jpg", "valid.txt": "obj/b.jpg"},
            "",
        ),
    ],
)
@pytest.mark.parametrize("spec", ["", "data.yaml"])
def test_layouts(files, content, paths, spec):
    dataset = files.load(content | {"data.yaml": NAMES + paths}, spec)
    assert files.ids(dataset) == {"train": ["a"], "val": ["b"]}
    assert (files.objects(dataset), dataset.problems) == ({"a": [READ], "b": [READ]}, [])
    assert not any("validation" in note for note in dataset.notes)


def test_a_yaml_file_may_be_kept_away_from_its_images(files):
    content = {f"datasets/pets/{name}": value for name, value in ULTRALYTICS.items()}
    paths = "path: ../datasets/pets\ntrain: images/train\nval: images/val"
    dataset = files.load(content | {"configs/pets.yaml": NAMES + paths}, "configs/pets.yaml")
    assert (dataset.name, files.objects(dataset)) == ("pets", {"a": [READ], "b": [READ]})


def test_a_lost_image_never_takes_a_namesake_from_another_split(files):
    extra = {"train/labels/c.txt": ROW, "valid/images/c.jpg": SIZE, "data.yaml": NAMES}
    dataset = files.load(ROBOFLOW | extra)
    assert files.objects(dataset)["c"] == []
    background, lost = dataset.problems
    assert "background" in background.message and "no image" in lost.message


def test_a_folder_that_the_yaml_file_leaves_out_is_reported(files):
    extra = {"old/c.jpg": SIZE, "old/c.txt": ROW, "data.yaml": NAMES + "train: train\nval: valid"}
    dataset = files.load(ROBOFLOW | extra)
    assert files.ids(dataset) == {"train": ["a"], "val": ["b"]}
    assert "no split lists" in dataset.problems[0].message
