"""Turning views into batches: loaders, neighbour samplers and feature gathering."""
