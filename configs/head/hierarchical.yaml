_target_: gnnpipe.nn.heads.pool.Hierarchical
fits: [graph]
rounds: 1
hidden: ${encoder.hidden}
layers: 2
dropout: 0.0
