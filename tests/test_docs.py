"""The manual against the code: its examples, commands, links and defaults."""

import argparse
import importlib
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolov1_jax import cli
from yolov1_jax.config import Config, flatten_fields, replace_fields
from yolov1_jax.training.recipes import load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:\byolov1 (?=[a-z])|\bpython (?=(?:train|eval)\.py))(.*)")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def commands_in(code):
    """The words that `cli.main` would get. The brackets of a synopsis are dropped."""
    for line in COMMAND.findall(code.replace("\\\n", " ")):
        line = re.split(r" (?:#|&&|\||>)", line.replace("\\|", "|"))[0]
        line = line.removesuffix("'") if line.count("'") % 2 else line  # inside another command
        name, *words = shlex.split(re.sub(r"\[(--.*?)\]", r"\1", line))
        yield [name.removesuffix(".py"), *words]


def commands_of(page):
    """Those in blocks, and those in the text that are whole: they have an option with a value."""
    blocks = [code for language, code in BLOCK.findall(text_of(page)) if language != "python"]
    spans = re.findall(r"`((?:yolov1|python) [^`]*)`", prose_of(page))
    whole = [" ".join(span.split()) for span in spans if re.search(r"--\S+[ =]\w", span)]
    return [words for code in blocks + whole for words in commands_in(code)]


def pages_with_examples():
    for page in PAGES:
        code = "".join(c for language, c in BLOCK.findall(text_of(page)) if language == "python")
        if code:
            needs_a_model = re.search(r"Detector|onnx|stablehlo", code)
            yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] * bool(needs_a_model))


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    Image.fromarray(noise).save("photo.jpg")
    exports, names = {}, {}
    for language, code in BLOCK.findall(text_of(page)):
        if language != "python":
            commands = (words for words in commands_in(code) if words[0] == "export")
            exports |= {parse(words).out.name: words for words in commands}
            continue
        for file in [file for file in exports if file in code]:
            assert cli.main(exports.pop(file)) == 0
        exec(compile(code, page.name, "exec"), names)
        if "def get_config" in code:
            assert isinstance(names["get_config"](), Config)


def parse(words):
    parser = argparse.ArgumentParser(prog=f"yolov1 {words[0]}", allow_abbrev=False)
    importlib.import_module(f"yolov1_jax.cli.{words[0]}").add_arguments(parser)
    return parser.parse_args(cli._gather_overrides(words[1:]))


@each_page
def test_commands_parse_and_their_settings_are_valid(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands_of(page):
        if "--help" in words:
            continue
        args = parse(words)
        if words[0] in ("train", "eval"):
            name = args.config or "custom"
            is_placeholder = name.isupper() or (name.endswith(".py") and "configs/" not in name)
            changes = dict(change.split("=", 1) for change in args.set if "FIELD" not in change)
            replace_fields(load_config("custom" if is_placeholder else name), changes)


def test_commands_are_found_in_the_manual():
    assert {words[0] for page in PAGES for words in commands_of(page)} == set(cli.COMMANDS)


@each_page
def test_named_fields_exist(page):
    named = set(re.findall(r"--config\.([a-z_]+(?:\.[a-z_]+)?)", text_of(page)))
    assert named <= flatten_fields(Config()).keys()


@each_page
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def table_under(heading, page):
    """The cells of the first table after a heading, without its head and without backticks."""
    table = re.search(r"(?:^\|.*\n)+", text_of(page).partition(f"# {heading}\n")[2], re.MULTILINE)
    rows = table[0].replace("`", "").splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def test_every_field_is_listed_with_its_default():
    listed = {name: value for name, value, _ in table_under("Fields", ROOT / "docs/config.md")}
    for names, values, _ in table_under("Variants", ROOT / "docs/api.md"):
        section, _, names = names.lower().partition(".")
        for name, value in zip(names.split(", "), values.split(", "), strict=True):
            listed[f"{section}.{name}"] = value.strip('"')
    assert listed.keys() == flatten_fields(Config()).keys()
    assert replace_fields(Config(), listed) == Config()


def test_every_shipped_config_is_listed():
    listed = {name for name, _ in table_under("Configs", ROOT / "docs/config.md")}
    assert listed == {file.stem for file in ROOT.glob("configs/[!_]*.py")}
