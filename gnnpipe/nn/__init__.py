"""Layers, the encoder stack, heads and the model."""

from gnnpipe.nn.pyg_repair import repair

repair()
