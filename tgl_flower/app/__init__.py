"""The built-in ClientApp and round loop, and grids that run them without Flower's runtime."""
