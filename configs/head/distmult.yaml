_target_: gnnpipe.nn.heads.triple.DistMult
fits: [triple]
candidates: 1024
penalty: auto
