_target_: gnnpipe.training.schedules.warm_cosine
T_max: ${trainer.epochs}
warmup: 0.3
