"""The built-in models, and the way to a user's own."""
