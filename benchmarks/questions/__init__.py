"""The experiments behind docs/questions.md."""
