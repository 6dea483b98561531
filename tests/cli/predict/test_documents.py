import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.cli.predict.files import contents, names, printed, rows_of, save
from tests.inference.colour_model import BLUE, CLASSES, RED, image
from yolov1_jax.data.load import load_dataset

RED_NAME, BLUE_NAME, _ = CLASSES


def save_pages(path, colours, **options):
    first, *rest = (Image.fromarray(image(colour)) for colour in colours)
    first.save(path, save_all=True, append_images=rest, **options)


def save_pdf(path, pages, trailer=""):
    """A blue page for each text, which gives its size and anything else."""
    kids = " ".join(f"{4 + index} 0 R" for index in range(len(pages)))
    paint = "0 0 1 rg 0 0 20000 20000 re f"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        f"<< /Length {len(paint)} >>\nstream\n{paint}\nendstream",
        *(f"<< /Type /Page /Parent 2 0 R /Contents 3 0 R {page} >>" for page in pages),
    ]
    body = "".join(f"{n} 0 obj\n{text}\nendobj\n" for n, text in enumerate(objects, 1))
    Path(path).write_text(f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {trailer} >>\n%%EOF\n")


@pytest.mark.parametrize("name", ["a.pdf", "a.TIF", "a.gif", "a.png"])
def test_every_page_has_a_result(predict, capsys, name):
    save_pages(name, [RED, BLUE, RED], resolution=150)
    assert predict(".", "--json") == 0
    lines = printed(capsys)
    assert [(line["page"], *names(line)) for line in lines] == list(
        enumerate([RED_NAME, BLUE_NAME, RED_NAME], 1)
    )
    np.testing.assert_allclose(lines[0]["detections"][0]["box"], [30, 10, 70, 40], atol=0.5)


@pytest.mark.parametrize(("dtype", "white"), [("float32", 1), ("uint16", 4095)])
def test_every_page_of_a_deep_tiff_has_a_result(predict, capsys, dtype, white):
    pages = [(image(colour[::-1]) / 255 * white).astype(dtype) for colour in (RED, BLUE)]
    cv2.imwritemulti("a.tif", pages, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert predict("a.tif", "--json") == 0
    assert list(map(names, printed(capsys))) == [[RED_NAME], [BLUE_NAME]]


def test_previews_are_not_pages(predict, capsys):
    save_pages("photo.mpo", [RED, BLUE])
    thumbnail = Image.fromarray(image(BLUE))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    Image.fromarray(image(RED)).save("scan.tif", save_all=True, append_images=[thumbnail])
    assert predict(".", "--json") == 0
    assert [("page" in line, *names(line)) for line in printed(capsys)] == [(False, RED_NAME)] * 2


def test_every_output_carries_the_page(predict, capsys):
    save_pages("a.tif", [RED, BLUE])
    save("b.png", RED)
    formats = "json,csv,counts,coco,yolo,voc,crops"
    assert predict("a.tif", "b.png", "--out", "out", "--format", formats) == 0
    assert "a.tif, page 2: =1+1" in capsys.readouterr().out
    os.chdir("out")
    assert [row[-1] for row in rows_of("predictions.csv")] == ["page", "1", "2", ""]
    assert [row[1] for row in rows_of("counts.csv")] == ["page", "1", "2", ""]
    second = json.loads(Path("coco.json").read_bytes())["images"][1]
    assert (second["file_name"], second["page"]) == ("a-page-0002.jpg", 2)
    assert {path.as_posix() for path in Path().rglob("*0002*")} == {
        "a-page-0002.jpg",
        "labels/a-page-0002.txt",
        "Annotations/a-page-0002.xml",
        "crops/=1+1/a-page-0002-1.jpg",
    }


def test_clean_pages_and_their_labels_are_a_dataset(predict):
    save_pages("a.pdf", [BLUE] * 3)
    assert predict("a.pdf", "--out", "out", "--format", "pages,yolo", "--no-images") == 0
    records = [record for split in load_dataset("out").splits.values() for record in split]
    assert [record.labels.tolist() for record in records] == [[1]] * 3


@pytest.mark.parametrize("file", ["labels/a-page-0002.txt", "a-page-0002.jpg"])
def test_a_corrected_page_is_refused_before_any_work(predict, capsys, file):
    save_pages("a.tif", [RED, BLUE])
    assert predict("a.tif", "--out", "out", "--format", "yolo") == 0
    Path("out", file).write_text("corrected")
    before, _ = contents(), capsys.readouterr()
    assert predict("a.tif", "--out", "out", "--format", "yolo") == 1
    assert not capsys.readouterr().out and contents() == before


def test_pages_are_upright_and_one_of_absurd_size_is_refused(predict, capsys):
    sizes = ["/MediaBox [0 0 72 144] /Rotate 90", "/MediaBox [0 0 14400 14400]"]
    save_pdf("a.pdf", sizes + ["/MediaBox [0 0 72 144]"] * 17)
    assert predict("a.pdf", "--json") == 1
    out, err = capsys.readouterr()
    lines = list(map(json.loads, out.splitlines()))
    assert [line["page"] for line in lines] == [1, *range(3, 20)]
    assert [(line["width"], line["height"]) for line in lines[:2]] == [(300, 150), (150, 300)]
    assert names(lines[-1]) == [BLUE_NAME] and "a.pdf, page 2 is too large" in err


def test_an_encrypted_or_damaged_pdf_is_named(predict, capsys):
    key = "ab" * 32
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{key}> /U <{key}> >> /ID [<00> <00>]"
    save_pdf("locked.pdf", ["/MediaBox [0 0 72 72]"], lock)
    Path("broken.pdf").write_text("%PDF-1.4")
    assert predict(".") == 1
    err = capsys.readouterr().err
    assert "locked.pdf: the PDF is encrypted" in err and "broken.pdf: the file is empty, dam" in err


@pytest.mark.parametrize("share", [0.34, 0.5, 0.67, 0.9])
def test_a_cut_tiff_is_reported(predict, capsys, share):
    save_pages("a.tif", [RED, BLUE, RED])
    os.truncate("a.tif", round(os.path.getsize("a.tif") * share))
    assert predict("a.tif", "--json") == 1
    out, err = capsys.readouterr()
    assert json.loads(out.splitlines()[0])["page"] == 1
    assert "error: a.tif" in err and "PIL" not in err
