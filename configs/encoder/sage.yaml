_target_: gnnpipe.nn.layers.SAGE
aggr: mean
