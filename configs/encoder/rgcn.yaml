_target_: gnnpipe.nn.relational.RGCN
aggr: mean
bases: null
