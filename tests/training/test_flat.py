import pytest
import torch

from gnnpipe.ops.torch_internals import step_optimizer


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad])
def test_update_is_the_optimisers_own_step(kind):
    results = []
    for step in (step_optimizer, kind.step):
        torch.manual_seed(0)
        weights = torch.nn.Parameter(torch.randn(50))
        optimizer = kind([weights], weight_decay=0.1, fused=True)
        for lr in (0.1, 0.03, 0.2, 0.01):
            weights.grad, optimizer.param_groups[0]["lr"] = torch.randn(50), lr
            step(optimizer)
        results.append(weights)
    assert torch.equal(*results)
