import dataclasses
import json

import pytest

from yolov1_jax import Grid, Loss, UserError
from yolov1_jax.config import Config, Head, flatten_fields, replace_fields
from yolov1_jax.core.augment import Augment

CHANGED = Config(
    data="数据/007",
    epochs=3,
    grid=Grid(boxes=3),
    loss=Loss(size=0.02, root="none"),
    augment=Augment(flip=False),
    head=Head("conv", width=8),
)


def test_text_becomes_each_fields_type():
    changes = {
        "data": "数据/007",
        "epochs": "3",
        "grid.boxes": "3",
        "loss.size": "2e-2",
        "loss.root": "none",
        "augment.flip": "False",
        "head.kind": "conv",  # valid only together with the next
        "head.width": "8",
    }
    assert replace_fields(Config(), changes) == CHANGED


def test_a_config_survives_json():
    stored = json.loads(json.dumps(dataclasses.asdict(CHANGED)))
    assert replace_fields(Config(), flatten_fields(stored)) == CHANGED


def test_a_typo_in_a_config_file_is_caught_too():
    with pytest.raises(UserError, match=r"head\.kind must be one of"):
        replace_fields(Config(head=Head("convolution", width=8)), {})
    with pytest.raises(UserError, match=r"backbone must be given as Backbone\(\.\.\.\)"):
        replace_fields(Config(backbone="resnet18"), {})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("epoch", "3", "did you mean epochs"),
        ("learning_rate", "1", "did you mean optimizer.learning_rate"),
        ("zzz", "1", "no field 'zzz'; see docs/config.md"),
        ("epochs", "2.5", "epochs must be a whole number, got '2.5'"),
        ("epochs", "0", "epochs must be at least 1"),
        ("seed", "20270102120000", "seed must be below 2147483648"),
        ("augment.flip", "maybe", "augment.flip must be true or false"),
        ("loss.size", "much", "loss.size must be a number"),
        ("loss.no_object", "-1", "loss.no_object must be at least 0"),
        ("optimizer.learning_rate", "nan", "optimizer.learning_rate must be"),
        ("optimizer.name", "lion", "one of adamw, muon, sgd"),
        ("head.dropout", "1", "head.dropout must be from 0 to under 1"),
        ("head.kind", "conv", "head.width must be above 0"),
        ("head_only_file", "true", "needs backbone.frozen"),
    ],
)
def test_mistakes_name_the_field(name, value, message):
    with pytest.raises(UserError, match=message):
        replace_fields(Config(), {name: value})
