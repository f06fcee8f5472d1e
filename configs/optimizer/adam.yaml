_target_: torch.optim.Adam
lr: auto
weight_decay: auto
