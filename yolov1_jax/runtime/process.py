"""Settings for a whole process, which a command makes and a library call leaves to its caller."""

import sys

import jax

from yolov1_jax.runtime import heap
from yolov1_jax.runtime.storage import cache_folder


def prepare_process() -> None:
    """Keep freed memory mapped, and compiled programs on disk."""
    heap.keep_freed_memory()
    sys.unraisablehook = _unless_from_a_closed_loop
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _unless_from_a_closed_loop(report: "sys.UnraisableHookArgs") -> None:
    """After a failed checkpoint, TensorStore's other writes report to a loop that has ended."""
    if str(report.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(report)
