_target_: gnnpipe.nn.heads.triple.ComplEx
fits: [triple]
candidates: 1024
penalty: auto
