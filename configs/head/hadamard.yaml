_target_: gnnpipe.nn.heads.pair.Hadamard
fits: [edge, link]
hidden: ${encoder.hidden}
layers: 2
dropout: 0.0
