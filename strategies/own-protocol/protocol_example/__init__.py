"""A protocol of your own: leaves average in random pairs."""
