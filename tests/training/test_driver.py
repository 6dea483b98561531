import dataclasses
import json
import os
import shutil
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from yolov1_jax import evaluate, load_dataset, train
from yolov1_jax.cli import main
from yolov1_jax.evaluation import metrics
from yolov1_jax.training import driver, loop
from yolov1_jax.training.metrics_log import MetricsLog
from yolov1_jax.training.results import Results
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.weights.model_file import load_model, save_model


def after_logging(patch, step, action):
    write = MetricsLog.write

    def write_then_act(self, logged, **values):
        write(self, logged, **values)
        if logged == step and "loss" in values:
            action()

    patch.setattr(MetricsLog, "write", write_then_act)


def board(project, tag):
    events = EventAccumulator(str(project.root / "run/tensorboard"), size_guidance={"tensors": 0})
    return [(x.step, make_ndarray(x.tensor_proto).item()) for x in events.Reload().Tensors(tag)]


def test_a_run_leaves_its_files_and_eval_agrees_with_its_log(finished, capsys):
    run = finished.root / "run"
    assert {"config.json", "model.safetensors", "report.html"} <= set(os.listdir(run))
    assert [step for step, _ in finished.rows("loss")] == [1, 2, 3, 4, 6, 8, 9, 10, 12]
    assert [step for step, _ in finished.rows("map")] == [6, 12]
    assert finished.saved_steps() == [12]
    assert main(["eval", f"--model={run}", "--split=val", "--json", "--no-files"]) == 0
    scores, best = json.loads(capsys.readouterr().out), max(dict(finished.rows("map")).values())
    assert best > 0
    assert json.loads((run / "report.json").read_text("utf-8"))["speed"]["size"] == [48, 40]
    assert (scores["images"], scores["map"]) == (21, pytest.approx(best))


def test_a_stopped_or_crashed_run_resumes_exactly(project, finished, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        after_logging(patch, 4, lambda: signal.raise_signal(signal.SIGTERM))
        assert project.train() == 128 + signal.SIGTERM
    assert project.saved_steps() == [4]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_logging(patch, 9, lambda: 1 / 0)
        project.train()
    assert project.saved_steps() == [4]
    with (project.root / "run/metrics.jsonl").open("a") as file:
        file.write('{"step": 10, "lo')

    assert project.train() == 0
    assert "Resuming from step 4" in capsys.readouterr().err
    project.assert_same_run(finished)
    for key in ("loss", "learning_rate"):
        assert project.rows(key) == finished.rows(key)
    for key in ("loss", "map"):
        np.testing.assert_allclose(board(project, key), finished.rows(key), rtol=1e-6)


def test_a_finished_run_only_restores_its_model_file(used, finished):
    (used.root / "run/model.safetensors").unlink()
    assert used.train(log_every=7, checkpoint_seconds=1) == 0
    assert used.rows("loss") == finished.rows("loss")
    kernel = used.checkpoint()["average-params-head-output-kernel"]
    np.testing.assert_array_equal(used.model()["params/head/output/kernel"], kernel)


def test_more_epochs_go_on_from_the_saved_step_on_the_longer_schedule(used, finished):
    assert used.train(epochs=6) == 0
    assert used.rows("loss")[:9] == finished.rows("loss")
    assert used.saved_steps() == [12, 18]
    cosine = 0.01 + 0.99 * (1 + np.cos(np.pi * 13 / 18)) / 2
    assert dict(used.rows("learning_rate"))[14] == pytest.approx(3e-3 * cosine, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "edit", "difference"),
    [
        ({"seed": 1}, None, "seed: 0 -> 1"),
        ({"epochs": 3}, None, "epochs: 4 -> 3"),
        ({"epochs": 5, "loss__root": "cube"}, None, "loss.root: square -> cube"),
        ({}, lambda p: p.label("train00", [("red", 2, 2, 30, 30)]), "train.labels_checksum"),
        ({}, lambda p: p.draw("val00", []), "val.objects: 21 -> 20"),
        ({}, lambda p: p.label("val01", [("pink", 2, 2, 30, 30)]), "dataset.classes"),
        (
            {},
            lambda p: shutil.copy(*(p.data / f"JPEGImages/train0{i}.jpg" for i in (0, 1))),
            "train.pictures_checksum",
        ),
    ],
)
def test_other_settings_or_data_are_refused(used, capsys, changes, edit, difference):
    before = used.contents()
    if edit:
        edit(used)
    assert used.train(**changes) == 1
    message = capsys.readouterr().err
    assert difference in message
    assert "--workdir" in message and "init_from" in message
    assert used.contents() == before


def test_a_second_run_in_the_folder_is_refused(project, capsys):
    with RunFolder(project.root / "run").locked():
        assert project.train() == 1
    assert "another run is using" in capsys.readouterr().err


def test_streaming_past_the_cache_budget_learns_the_same(project, finished, monkeypatch, capsys):
    monkeypatch.setenv("YOLOV1_CACHE", str(project.root / "cache"))
    assert project.train(cache_gigabytes=0) == 0
    assert "do not fit the cache" in capsys.readouterr().err
    assert not list(project.root.rglob("*.rows"))
    project.assert_same_run(finished)


@pytest.mark.parametrize(("poisoned", "cause"), [(4, "loss or its gradient"), (6, "a weight")])
def test_divergence_keeps_the_last_good_checkpoint(project, monkeypatch, capsys, poisoned, cause):
    compile_step = loop.compile_step

    def diverging(step):
        def run(state, *inputs):
            state, reported = compile_step(step)(state, *inputs)
            count.append(1)
            if len(count) == poisoned:
                field = "params" if poisoned == 4 else "average"
                spoiled = {name: x * np.nan for name, x in getattr(state, field).items()}
                state = state._replace(**{field: spoiled})
            return state, reported

        count = []
        return run

    monkeypatch.setattr(loop, "compile_step", diverging)
    monkeypatch.setattr(loop.Loop, "_is_log_line", lambda _, step: step % 3 == 0)
    assert project.train(checkpoint_seconds=0) == 1
    message = capsys.readouterr().err
    assert f"{cause} is not finite at step {min(poisoned + 1, 6)}" in message
    assert "checkpoint of step 3 is kept" in message
    assert all(np.isfinite(x).all() for x in project.checkpoint().values())
    assert not (project.root / "run/model.safetensors").exists()


def test_the_model_is_the_best_on_val(project, monkeypatch):
    scores = iter([0.2, 0.9, 0.5, 0.4, 0.8])
    monkeypatch.setattr(metrics, "mean_ap", lambda _: next(scores))
    monkeypatch.setattr(metrics, "best_f1_threshold", lambda *_: 1.1)
    assert project.train(eval_every=1, epochs=2) == 0
    best = project.checkpoint()["average-params-head-output-kernel"]
    assert project.train(eval_every=1, epochs=5) == 0
    np.testing.assert_array_equal(project.model()["params/head/output/kernel"], best)
    model = load_model(project.root / "run")
    assert (model.validation_map, model.threshold) == (0.9, 1)  # prediction refuses one above 1


def test_trainval_keeps_its_last_average_and_the_test_split_picks_nothing(project, monkeypatch):
    monkeypatch.setattr(metrics, "average_precisions", lambda *_: pytest.fail("scored"))
    assert project.train(train_split="trainval", epochs=2, eval_every=1) == 0
    assert project.saved_steps() == [12]  # 42 images
    saved = project.checkpoint()
    for name, value in project.model().items():
        np.testing.assert_array_equal(value, saved[f"average-{name.replace('/', '-')}"])


def test_fine_tuning_on_few_images_of_other_classes(project, finished, capsys):
    (project.data / "ImageSets/Main/train.txt").write_text("train00\ntrain01\ntrain02\n")
    for file in (project.data / "Annotations").iterdir():
        file.write_text(file.read_text().replace("red", "pink"))
    earlier = shutil.copy(finished.root / "run/model.safetensors", project.root)
    assert project.train(init_from=earlier, epochs=1) == 0
    assert "output layer starts afresh" in capsys.readouterr().err
    assert project.saved_steps() == [1]
    new, old = project.model(), finished.model()
    moved = {name: np.abs(new[name] - old[name]).max() for name in old if "/kernel" in name}
    # Adam's first update moves a weight by the learning rate, 3e-4 here.
    assert {name for name in moved if moved[name] > 4e-4} == {"params/head/output/kernel"}

    os.remove(earlier)  # the checkpoint is enough from here on
    assert project.train(init_from=earlier, epochs=2) == 0


@pytest.mark.parametrize("with_config", [True, False])
def test_fine_tuning_validates_on_nothing_that_a_first_release_model_saw(
    project, finished, monkeypatch, with_config
):
    shutil.rmtree(project.data / "ImageSets")
    seen = {r.id for r in load_dataset(project.data, split_version=1).splits["train"]}
    assert seen & {r.id for r in load_dataset(project.data).splits["val"]}
    earlier = dataclasses.replace(load_model(finished.root / "run"), split_version=1)
    save_model(earlier, source := project.root / "first.safetensors")
    validated = []
    monkeypatch.setattr(Results, "report", lambda *_: None)
    monkeypatch.setattr(
        driver, "train", lambda *x, run=driver.train, **y: validated.append(x[1]) or run(*x, **y)
    )

    for run in (project.root / "second", project.root / "third"):  # it passes down the line
        config = project.config if with_config else None
        tuned = train(config, project.data, run, init_from=source, epochs=1, cached_views=0)
        val = {r.id for r in validated.pop().splits["val"]}
        assert val and not val & seen
        assert {r.id for r in evaluate(tuned, project.data).records} == val
        source = run


def test_a_frozen_backbone_stays_and_cannot_be_swapped(project, finished, capsys):
    earlier = shutil.copy(finished.root / "run/model.safetensors", project.root)
    frozen = {"init_from": earlier, "backbone__frozen": True, "cached_views": 2}
    assert project.train(**frozen) == 0
    new, old = project.model(), finished.model()
    same = {name for name in old if np.array_equal(new[name], old[name])}
    assert same == {name for name in old if "/backbone/" in name}
    assert not any("backbone" in name for name in project.checkpoint())

    swapped = load_model(earlier)
    swapped.weights["params/backbone/conv0/kernel"] = 2 * old["params/backbone/conv0/kernel"]
    save_model(swapped, earlier)
    assert project.train(**frozen, epochs=5) == 1
    assert "another frozen backbone" in capsys.readouterr().err


@pytest.mark.slow
def test_an_image_with_1000_objects_trains_and_scores(project):
    corners = [(1 + 10 * column, 1 + 10 * row) for column in range(40) for row in range(25)]
    for id, colour in (("train00", "red"), ("val00", "blue")):
        project.draw(id, [(colour, x, y, x + 8, y + 8) for x, y in corners], (400, 250))
    assert project.train(epochs=1, report=True) == 0
    stored = json.loads((project.root / "run/config.json").read_text())
    assert stored["dataset"]["train"]["objects"] == 1020
    report = json.loads((project.root / "run/report.json").read_text())
    assert np.sum(report["confusion"][:-1]) == 1020
