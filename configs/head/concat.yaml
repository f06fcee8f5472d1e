_target_: gnnpipe.nn.heads.pair.Concat
fits: [edge, link]
