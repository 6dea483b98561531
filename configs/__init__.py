"""The shipped recipes. Each file defines `get_config()`."""
