"""Training: the compiled step, what feeds it, and the driver around it."""
