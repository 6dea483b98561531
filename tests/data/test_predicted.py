import json

import pytest

from yolov1_jax.runtime.outputs import Outputs

SIZE = (200, 100)
TRUE, GUESS = "0 .5 .5 .5 .5", "0 .2 .5 .2 .8"
LABELLED = {"classes.txt": "cat", "train/a.png": SIZE, "train/a.txt": TRUE}
LABELLED |= {"test/b.png": SIZE, "test/b.txt": TRUE, "test/empty.png": SIZE}


def with_ledger(files, out, content):
    outputs = Outputs(files.root / out, "predict")
    for name, value in content.items():
        path = files.write({f"{out}/{name}": value}) / out / name
        data = path.read_bytes()
        path.unlink()
        with outputs.writing(name, kind="drawing" if value == SIZE else "") as unfinished:
            unfinished.write_bytes(data)


def with_first_record(files, out, content):
    content = content | {".predicted": "\n".join(map(json.dumps, content)) + '\n"cut'}
    files.write({f"{out}/{name}": value for name, value in content.items()})


@pytest.fixture(params=[with_ledger, with_first_record])
def predict(request, files):
    return lambda out, content: request.param(files, out, content)


@pytest.mark.parametrize("out", ["predictions", "test/out", "train/deep/er"])
def test_drawings_and_their_labels_in_any_format_are_skipped(files, predict, out):
    files.write(LABELLED)
    names = ["b", "empty", "unlabelled", "other"]
    content = {"coco.json": files.coco({f"{n}.png": [(1, [1, 1, 9, 9])] for n in names}, {1: "x"})}
    for name in names:
        content |= {f"{name}.png": SIZE, f"labels/{name}.txt": GUESS}
        content[f"Annotations/{name}.xml"] = files.xml(("x", 1, 1, 9, 9))
    predict(out, content | {"classes.txt": "x"})
    dataset = files.load({f"{out}/labels/b.txt": TRUE})  # corrected, but still of a drawing
    cat = [("cat", 50, 25, 150, 75)]
    assert files.objects(dataset) == {"a": cat, "b": cat, "empty": []}
    assert len(dataset.problems) == 1 and "4 images" in dataset.notes[1]


@pytest.mark.parametrize("drawn", [{}, {"c.png": SIZE}])
def test_labels_predicted_beside_the_originals_are_read(files, predict, drawn):
    files.write({"new/images/c.png": SIZE})
    predict("new", {"labels/c.txt": GUESS, "classes.txt": "dog"} | drawn)
    dataset = files.load({})
    assert files.objects(dataset) == {"c": [("dog", 20, 10, 60, 90)]}
    assert dataset.splits["train"][0].image.path == files.root / "new/images/c.png"


@pytest.mark.parametrize("out", ["predictions", "test"])
@pytest.mark.parametrize("kind", ["txt", "xml"])
def test_uncorrected_predictions_give_way_to_labels(files, out, kind):
    files.write(LABELLED)
    guess = GUESS if kind == "txt" else files.xml(("x", 1, 1, 9, 9))
    guesses = {f"labels/{name}.{kind}": guess for name in ("a", "b", "empty")}
    with_ledger(files, out, guesses | {"classes.txt": "x"})
    dataset, cat = files.load({}), [("cat", 50, 25, 150, 75)]
    assert files.objects(dataset) == {"a": cat, "b": cat, "empty": []}
    assert dataset.classes == ("cat",) and "uncorrected predictions" in dataset.notes[1]


def test_predictions_for_a_namesake_of_a_labelled_image_are_read(files):
    files.write(LABELLED | {"new/images/a.png": SIZE})
    with_ledger(files, "new", {"labels/a.txt": GUESS, "classes.txt": "dog"})
    assert len(files.objects(files.load({}))) == 4


def test_a_folder_of_drawings_is_no_dataset_at_any_depth(files, predict):
    predict("out", {"sub/c.png": SIZE, "sub/c.txt": GUESS})
    for spec in ("out", "out/sub"):
        with pytest.raises(ValueError, match="drew boxes on"):
            files.load({}, spec)


def test_an_original_that_was_copied_over_its_drawing_is_read(files):
    with_ledger(files, "out", {"c.png": SIZE, "labels/c.txt": GUESS})
    assert list(files.objects(files.load({"out/c.png": (20, 10)}))) == ["c"]
