"""The report that training and `eval` write."""

from yolov1_jax.evaluation.report.page import REPORT_FILES, write_report

__all__ = ["REPORT_FILES", "write_report"]
