from pathlib import Path

import jax
import pytest

from yolov1_jax.config import load_config
from yolov1_jax.errors import UserError
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.training.settings import for_new_run, for_stored_run

SHIPPED = sorted(file.stem for file in Path(__file__).parents[2].glob("configs/[!_]*.py"))


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_config_starts_on_any_usual_number_of_devices(monkeypatch, name):
    config = load_config(name)
    for devices in (1, 4, 8, 16, 32):
        monkeypatch.setattr(jax, "device_count", lambda devices=devices: devices)
        assert for_new_run(config).config.batch_size == max(config.batch_size, devices)


@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 0.4), ("adamw", 0.2)])
def test_the_learning_rate_grows_with_the_batch(optimizer, rate):
    changes = {"batch_size": 2, "optimizer.name": optimizer, "optimizer.learning_rate": 0.1}
    config = for_new_run(load_config("shapes", **changes)).config
    assert (config.batch_size, config.optimizer.learning_rate) == (8, pytest.approx(rate))


def test_an_adapted_run_knows_its_own_command_from_another(tmp_path):
    folder, asked = RunFolder(tmp_path), load_config("shapes", batch_size=12)
    config, asked_for = for_new_run(asked)
    folder.write_config(config, {}, asked_for)
    assert for_stored_run(asked, ["batch_size"], folder).config == config
    with pytest.raises(UserError, match="batch_size: 16 -> 10"):
        for_stored_run(load_config("shapes", batch_size=10), ["batch_size"], folder)


def test_a_longer_run_keeps_its_warm_up_each_time_that_it_resumes(tmp_path):
    folder, first = RunFolder(tmp_path), load_config("shapes")
    folder.write_config(first, {})
    longer = load_config("shapes", epochs=40, eval_every=20, **{"optimizer.warmup_epochs": 4})
    for _ in range(2):
        config, asked_for = for_stored_run(longer, (), folder)
        assert (config.epochs, config.optimizer) == (40, first.optimizer)
        folder.write_config(config, {}, asked_for)
