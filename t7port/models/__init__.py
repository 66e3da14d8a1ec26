"""Networks: how they are built, changed, saved and made fast. Any `nn.Module` from clips to class scores will do."""
