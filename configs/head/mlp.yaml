_target_: gnnpipe.nn.heads.node.MLPHead
fits: [node]
hidden: ${encoder.hidden}
layers: 2
dropout: ${encoder.dropout}
