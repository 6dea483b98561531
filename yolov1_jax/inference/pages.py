"""The pages of a PDF, and of an image file that holds several, one at a time."""

import contextlib
import itertools
import math
import os
from collections.abc import Generator, Iterator

import cv2
import numpy as np
from PIL import Image

from yolov1_jax.data.depth import decode_deep
from yolov1_jax.data.images import MAX_PIXELS, has_more_pages, open_image, read_image, turn_pages
from yolov1_jax.data.names import suffix
from yolov1_jax.errors import UserError

DPI = 150
_SCALE = DPI / 72  # a PDF measures in points
# PDFium keeps every scan that it has read until the document is closed.
_PAGES_PER_OPENING = 16
_LONGEST_SIDE = 65_500  # of a JPEG


def has_pages(path: str) -> bool:
    """Any PDF, a TIFF of several pages, or an animation."""
    if suffix(path) in (".jpg", ".jpeg"):  # not opened, as a folder may hold a million
        return False
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    opens = False
    try:
        with open_image(path) as image:
            opens = True
            return has_more_pages(image) or _deep_page_count(image, path) > 1
    except UserError:  # reading it will say why
        return opens or _is_pdf(path)


def read_pages(path: str) -> Generator[np.ndarray | UserError, None, None]:
    """Each page as RGB, or why it cannot be read. An error that ends the file comes last."""
    try:
        yield from _pdf_pages(path) if _is_pdf(path) else _image_pages(path)
    except UserError as error:
        yield error


def _is_pdf(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return suffix(path) == ".pdf" or file.read(4) == b"%PDF"
    return False


def _image_pages(path: str) -> Iterator[np.ndarray | UserError]:
    with open_image(path) as image:
        for number, page in enumerate(turn_pages(image), 1):
            try:
                yield read_image(page)[0]
            except UserError as error:
                yield UserError(str(error).replace(str(page), f"{path}, page {number}"))
        for index in range(1, _deep_page_count(image, path)):
            with open(path, "rb") as file:
                yield read_image(decode_deep(file, index))[0]


def _deep_page_count(image: Image.Image, path: str) -> int:
    """Of a TIFF of float colours. OpenCV decoded its first page, so it has no `format`."""
    return 0 if image.format else cv2.imcount(os.fsencode(path))  # type: ignore[arg-type]


def _pdf_pages(path: str) -> Iterator[np.ndarray | UserError]:
    import pypdfium2 as pdfium

    def render(document: pdfium.PdfDocument, index: int) -> np.ndarray | UserError:
        place = f"{path}, page {index + 1}"
        try:
            with contextlib.closing(document[index]) as page:
                width, height = (math.ceil(side * _SCALE) for side in page.get_size())
                if width * height > MAX_PIXELS or max(width, height) > _LONGEST_SIDE:
                    return UserError(
                        f"{place} is too large: {width:,}×{height:,} pixels at {DPI} dpi. "
                        f"The limit is {MAX_PIXELS:,}, and {_LONGEST_SIDE:,} a side. Scale it down."
                    )
                with contextlib.closing(page.render(_SCALE, rev_byteorder=True)) as bitmap:
                    return bitmap.to_numpy()[..., :3].copy()
        except (pdfium.PdfiumError, ValueError):
            return UserError(f"{place}: the page is damaged. Save the PDF again.")

    for start in itertools.count(0, _PAGES_PER_OPENING):
        try:
            document = pdfium.PdfDocument(path)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                cause = "the PDF is encrypted. Save a copy without the password."
            else:
                cause = "the file is empty, damaged or not a PDF. Save it again."
            raise UserError(f"{path}: {cause}") from error
        with contextlib.closing(document):
            document.init_forms()  # so that filled-in fields show
            for index in range(start, min(start + _PAGES_PER_OPENING, len(document))):
                yield render(document, index)
            if start + _PAGES_PER_OPENING >= len(document):
                return
