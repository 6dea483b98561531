import configparser
from pathlib import Path

import pytest

from yolov1_jax.cli import main


def test_the_version_is_the_packages(capsys):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg", "utf-8")
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"yolov1 {setup['metadata']['version']}\n"
