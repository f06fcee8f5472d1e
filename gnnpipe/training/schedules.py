"""Learning-rate schedules that torch lacks."""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from gnnpipe.hints import Count, Rate


def warm_cosine(optimizer: Optimizer, T_max: Count, warmup: Rate) -> LambdaLR:  # noqa: N803
    """Return a linear warm-up over the share `warmup` of `T_max` epochs, then a cosine decay.

    Unlike torch's one-cycle schedule, it suits any optimiser and learns in a run of one epoch.
    """
    rising = int(warmup * T_max)

    def factor(epoch: int) -> float:
        if epoch < rising:
            return (epoch + 1) / (rising + 1)
        return (1 + math.cos(math.pi * (epoch - rising) / (T_max - rising))) / 2

    return LambdaLR(optimizer, factor)
