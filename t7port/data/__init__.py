"""From annotations to batches: samples, splits, clip plans and loading. Nothing here imports torch."""
