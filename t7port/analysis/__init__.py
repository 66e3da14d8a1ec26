"""Result folders as DataFrames, comparisons and reports. Nothing here imports torch."""
