"""An untouched scikit-learn ClientApp under TGL."""
