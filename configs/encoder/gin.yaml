_target_: gnnpipe.nn.layers.gin
train_eps: false
