"""An untouched NumPyClient under TGL."""
