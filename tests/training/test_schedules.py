import pytest
import torch

from gnnpipe.training.schedules import warm_cosine


@pytest.mark.parametrize(
    ("epochs", "rates"),
    [(1, [1]), (2, [1, 0.5]), (7, [1 / 3, 2 / 3, 1, 0.905, 0.655, 0.345, 0.095])],
)
def test_warm_cosine(epochs, rates):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule = warm_cosine(optimizer, epochs, 0.3)
    for rate in rates:
        assert schedule.get_last_lr() == pytest.approx([rate], abs=1e-3)
        optimizer.step()
        schedule.step()
