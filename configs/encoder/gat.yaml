_target_: gnnpipe.nn.layers.GAT
heads: 4
attention_dropout: 0.0
