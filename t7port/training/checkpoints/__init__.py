"""The result folder: saving a run, and finding where it goes on."""
