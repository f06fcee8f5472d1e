_target_: gnnpipe.nn.heads.pair.Dot
fits: [edge, link]
