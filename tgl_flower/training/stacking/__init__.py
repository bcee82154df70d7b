"""The fast path: many leaves in each kernel, through the model's own `forward`."""
