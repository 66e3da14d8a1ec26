"""Networks as trees of a few `torch.nn` modules, built, loaded, saved and made fast."""
