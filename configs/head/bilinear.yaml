_target_: gnnpipe.nn.heads.pair.Bilinear
fits: [edge, link]
