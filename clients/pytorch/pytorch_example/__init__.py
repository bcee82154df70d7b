"""An untouched PyTorch ClientApp, BatchNorm included, under TGL."""
