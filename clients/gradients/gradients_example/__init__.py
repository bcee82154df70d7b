"""A PyTorch ClientApp that replies with gradients, under LGA."""
