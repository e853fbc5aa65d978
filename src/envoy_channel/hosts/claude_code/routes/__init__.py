"""The ways in which mail reaches the model."""
