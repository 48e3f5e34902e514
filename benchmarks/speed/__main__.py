"""One library's process in the speed benchmark."""

from benchmarks.speed.contestants import serve

serve()
