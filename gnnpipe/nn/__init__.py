"""Layers, the encoder stack, heads and the model."""
