_target_: gnnpipe.nn.heads.cosine.Cosine
fits: [link]
scale: 5.0
popularity: 0.7
candidates: 128
