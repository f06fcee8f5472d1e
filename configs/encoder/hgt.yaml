_target_: gnnpipe.nn.relational.HGT
heads: 4
