"""Applying a model: validation, the video test, prediction and events."""
