_target_: gnnpipe.nn.light.gcn
light: auto
