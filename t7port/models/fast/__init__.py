"""Optional rewrites that make plain `torch.nn` layers faster without changing what they compute."""
