"""The task queue, its workers and their shared memory. Nothing here imports torch."""
