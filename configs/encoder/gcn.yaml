_target_: gnnpipe.nn.layers.GCN
