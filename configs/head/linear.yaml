_target_: gnnpipe.nn.heads.node.LinearHead
fits: [node]
bias: false
