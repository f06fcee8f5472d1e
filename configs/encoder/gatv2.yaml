_target_: gnnpipe.nn.layers.GATv2
heads: 4
attention_dropout: 0.0
