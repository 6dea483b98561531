"""The report that training and `eval` write."""

from yolov1_jax.evaluation.report.page import write_report

__all__ = ["write_report"]
