"""Settings for a whole process, which a command makes and a library call leaves to its caller."""

import jax

from yolov1_jax.runtime import heap
from yolov1_jax.runtime.storage import cache_folder


def prepare_process() -> None:
    """Keep freed memory mapped, and compiled programs on disk."""
    heap.keep_freed_memory()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
