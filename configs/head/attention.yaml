_target_: gnnpipe.nn.heads.pool.Pool
fits: [graph]
how: attention
hidden: ${encoder.hidden}
layers: 2
dropout: 0.0
