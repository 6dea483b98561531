"""The steps of a run, with its log lines, validation and checkpoints."""

import logging
import signal
import time
from dataclasses import dataclass

import jax
import numpy as np

from yolov1_jax.config import Config
from yolov1_jax.core.loss import LossTerms
from yolov1_jax.errors import UserError
from yolov1_jax.runtime import heap, parallel
from yolov1_jax.runtime.interrupts import Interrupted, deferred_signals
from yolov1_jax.runtime.progress import Progress
from yolov1_jax.training.batches import Batches
from yolov1_jax.training.checkpoint import Checkpoints
from yolov1_jax.training.metrics_log import MetricsLog
from yolov1_jax.training.results import Results
from yolov1_jax.training.state import State, named_arrays
from yolov1_jax.training.step import METRICS, Constants, TrainStep, compile_step

logger = logging.getLogger(__name__)
# Early log lines: the first ends the compilation, and the second gives a first honest speed.
_EARLY_LINES = (1, 3)
# JAX would queue 32. On a CPU those can take minutes, and a signal's checkpoint waits for them all.
_STEPS_QUEUED_ON_CPU = 3


@dataclass
class Loop:
    config: Config
    step: TrainStep
    constants: Constants
    batches: Batches
    checkpoints: Checkpoints
    log: MetricsLog
    results: Results
    frozen_checksum: str

    @property
    def last_step(self) -> int:
        return self.config.epochs * self.batches.steps_per_epoch

    def run(self, state: State) -> State:
        """Train to the last step. Between log lines, the host never waits for an accelerator."""
        first_step, compiled = int(state.step), compile_step(self.step)
        pending: list[jax.Array] = []
        on_cpu = self.step.network.backend.platform == "cpu"
        logged_at = saved_at = time.perf_counter()
        with deferred_signals() as signals, Progress("Step", self.last_step, first_step) as bar:
            batches = self.batches.iterate(first_step, self.last_step)
            for step, batch in enumerate(batches, first_step + 1):
                with jax.transfer_guard_device_to_host("disallow"):
                    state, metrics = compiled(state, self.constants, batch)
                pending.append(metrics)
                if on_cpu and len(pending) > _STEPS_QUEUED_ON_CPU:
                    pending[-1 - _STEPS_QUEUED_ON_CPU].block_until_ready()
                heap.release_stranded_memory()
                # Several hosts can only agree to stop at a step where they all look.
                if not (self._is_log_line(step) or (signals and jax.process_count() == 1)):
                    continue

                with parallel.failing_together():
                    self._log(step, np.stack(jax.device_get(pending)), logged_at, bar)
                    self.checkpoints.raise_if_failed()
                pending.clear()
                if self._is_validation(step):
                    self._validate(step, state)
                overdue = time.perf_counter() - saved_at >= self.config.checkpoint_seconds
                stop, overdue = parallel.any_host(bool(signals), overdue)
                if stop or overdue or step == self.last_step:
                    self._save(step, state)
                    saved_at = time.perf_counter()
                if stop:
                    break
                logged_at = time.perf_counter()
            with parallel.failing_together():
                self.checkpoints.wait()
            if parallel.any_host(bool(signals))[0]:
                logger.warning("Stopped and saved. The same command resumes.")
                raise Interrupted(signals[0] if signals else signal.SIGTERM)
        return state

    def _is_log_line(self, step: int) -> bool:
        ends_epoch = step % self.batches.steps_per_epoch == 0
        return ends_epoch or step % self.config.log_every == 0 or step in _EARLY_LINES

    def _is_validation(self, step: int) -> bool:
        interval = self.config.eval_every * self.batches.steps_per_epoch
        return self.results.validates and (step % interval == 0 or step == self.last_step)

    def _log(self, step: int, metrics: np.ndarray, since: float, bar: Progress) -> None:
        steps_per_second = len(metrics) / (time.perf_counter() - since)
        finite = np.isfinite(metrics).all(axis=1)
        if not finite.all():
            first_broken = step - len(finite) + 1 + int(finite.argmin())
            raise self._diverged("the loss or its gradient is", first_broken)
        row = dict(zip(METRICS, metrics.mean(axis=0).tolist(), strict=True))
        row["learning_rate"] = float(metrics[-1, METRICS.index("learning_rate")])
        loss = sum(row[term] for term in LossTerms._fields)
        epoch = step / self.batches.steps_per_epoch
        speed = steps_per_second * self.config.batch_size
        self.log.write(step, epoch=epoch, loss=loss, **row, images_per_second=speed)
        if step > 1:
            terms = ", ".join(f"{term} {row[term]:.2f}" for term in LossTerms._fields)
            details = f"epoch {epoch:.1f}  loss {loss:.2f} ({terms})  {speed:.1f} images/s"
            bar.show(step, steps_per_second, details, now=step in (*_EARLY_LINES, self.last_step))

    def _validate(self, step: int, state: State) -> None:
        self._require_finite(step, state)
        epoch, score = step // self.batches.steps_per_epoch, self.results.validate(state.average)
        with parallel.failing_together():
            self.log.write(step, epoch=epoch, map=score)
        scored = "the tiles of val" if self.config.tile else "val"
        logger.info("Epoch %d: mAP %.4f on %s", epoch, score, scored)

    def _save(self, step: int, state: State) -> None:
        self._require_finite(step, state)
        with parallel.failing_together():
            self.log.flush()  # a resumed run does not log these steps again
            self.checkpoints.save(step, named_arrays(state), self.frozen_checksum)

    def _require_finite(self, step: int, state: State) -> None:
        # The last update can overflow after its own loss was finite.
        if not all(np.isfinite(x).all() for x in jax.device_get(state.average).values()):
            raise self._diverged("a weight is", step)

    def _diverged(self, what: str, step: int) -> UserError:
        self.checkpoints.wait()
        saved = self.checkpoints.latest_step
        kept = f"The checkpoint of step {saved} is kept." if saved else "Nothing was saved."
        return UserError(
            f"{what} not finite at step {step}: training diverged. {kept} Lower "
            "--config.optimizer.learning_rate or set --config.optimizer.clip_norm, "
            "in a new --workdir."
        )
