_target_: gnnpipe.nn.heads.pair.CommonNeighbors
fits: [edge, link]
hidden: ${encoder.hidden}
layers: 2
dropout: 0.0
