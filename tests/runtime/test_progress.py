import logging

from yolov1_jax.runtime import progress


def test_a_log_file_gets_the_time_left_but_not_every_step(monkeypatch):
    lines = []
    monkeypatch.setattr(
        logging.Logger, "info", lambda _, text, *values: lines.append(text % values)
    )
    with progress.Progress("Step", 7300) as bar:
        bar.show(99, 2.0, "loss 4")
        bar.show(100, 2.0, "loss 3", now=True)
    assert lines == ["Step 100/7300  loss 3  1:00:00 left"]


def test_a_terminal_shows_brackets_as_text(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.track("[bold]Decoding[/x]", iter("ab"), 2)) == ["a", "b"]
    out, err = capsys.readouterr()
    assert "[bold]Decoding[/x]" in err and "2/2" in err and not out
