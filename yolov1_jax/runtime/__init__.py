"""Plumbing: devices and hosts, files, progress, signals and the heap."""
