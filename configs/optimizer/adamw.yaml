_target_: torch.optim.AdamW
lr: auto
weight_decay: 0.01
