"""A run: the loop, validation, the test, schedules, checkpoints and ranks."""
