"""Dealing with the operating system: files, memory, signals and processes."""
