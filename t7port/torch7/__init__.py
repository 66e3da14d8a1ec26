"""What Torch7 itself did. Nothing here imports torch."""
