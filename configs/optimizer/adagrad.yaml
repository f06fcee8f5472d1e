_target_: torch.optim.Adagrad
lr: 0.3
weight_decay: 0.0
