"""A run from its options to its results. Start reading at `run.py`, then `loop.py`."""
