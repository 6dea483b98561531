"""An exported file in ONNX Runtime, without JAX."""

import functools
import json
import os
from collections.abc import Sequence

import numpy as np
from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.inference.engine import Settings
from yolov1_jax.runtime.prefetch import THREADS

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise UserError("ONNX files need the onnx extra: pip install 'yolov1-jax[onnx]'") from error

FORMAT_VERSION = 1


def nms_constants(settings: Settings) -> dict[str, np.ndarray]:
    """How a file holds its settings. A session can be given others."""
    return {
        "score_threshold": np.array([settings.threshold], np.float32),
        "iou_threshold": np.array([settings.iou], np.float32),
        "every_class": np.array([settings.every_class]),
    }


class OnnxEngine:
    images_per_call = tiles_per_call = 1
    calls_at_once = 2  # so that each fills the other's gaps

    def __init__(self, source: str | os.PathLike[str]) -> None:
        path = epath.Path(os.path.expanduser(source))
        if not path.exists():
            raise UserError(f"{source}: no such model. `yolov1 export` writes an ONNX file.")
        self._content = path.read_bytes()
        try:
            self._own_session = _open(self._content, {})
        except Exception as error:  # the runtime's errors have no common class
            raise UserError(f"{path} is cut short or damaged, or is not ONNX: {error}") from error
        metadata = self._own_session.get_modelmeta().custom_metadata_map
        if metadata.get("yolov1_jax") != str(FORMAT_VERSION):
            raise UserError(
                f"{path} is from another program, or from another release of this one. "
                "Write it with `yolov1 export`."
            )
        if not json.loads(metadata["nms"]):
            raise UserError(f"{path} has no NMS. Export it again without --no-nms.")
        self.classes = tuple(json.loads(metadata["classes"]))
        self.threshold, self.iou = float(metadata["threshold"]), float(metadata["iou"])
        self.image_size, self.tile = int(metadata["image_size"]), int(metadata["tile"])
        self.split_version = int(metadata["split_version"])
        self._fixed_size = json.loads(metadata["fixed_size"])
        self._other_session = functools.lru_cache(maxsize=2)(self._open_with)

    def detect(self, squares: Sequence[np.ndarray], settings: Settings) -> list[np.ndarray]:
        is_own = settings == Settings(self.threshold, self.iou)
        session, _borrowed = (self._own_session, None) if is_own else self._other_session(settings)
        return [self._detect_one(session, square) for square in squares]

    def _detect_one(self, session: onnxruntime.InferenceSession, square: np.ndarray) -> np.ndarray:
        if self._fixed_size:
            boxes, scores, labels = (x[0] for x in session.run(None, {"images": square[None]}))
        else:
            boxes, scores, labels = session.run(None, {"image": square})
        rows = np.column_stack([boxes / self.image_size, scores, labels.astype(np.float32)])
        return rows[labels >= 0]

    def _open_with(self, settings: Settings) -> tuple[onnxruntime.InferenceSession, object]:
        """A session, and the constants that it borrows, which must live as long."""
        constants = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(value)
            for name, value in nms_constants(settings).items()
        }
        return _open(self._content, constants), constants


def _open(
    content: bytes, constants: dict[str, onnxruntime.OrtValue]
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Between calls, the cores are needed to decode images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for name, value in constants.items():
        options.add_initializer(name, value)
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
