_target_: gnnpipe.nn.layers.Dense
