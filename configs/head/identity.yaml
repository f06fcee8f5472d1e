_target_: gnnpipe.nn.heads.node.IdentityHead
fits: [node]
