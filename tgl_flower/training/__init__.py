"""Models, and local SGD and evaluation for many leaves at once."""
