"""Arguments that do not fit raise an error that names the cause, and never reach a kernel."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import ones, tensor

from gnnpipe import ops
from gnnpipe.nn import layers
from gnnpipe.nn.norm import BatchNorm
from gnnpipe.ops import CSR, Adjacency, Pattern

# Two targets, three sources and three entries.
PATTERN = Pattern(tensor([0, 1, 3]), tensor([2, 0, 1]), 3)
BLOCK = Adjacency(PATTERN, edge_x=ones(3, 2))
BY_HEAD = replace(BLOCK, weight=ones(3, 2))
TALL = Adjacency(Pattern(tensor([0, 1, 2, 2]), tensor([0, 1]), 2), edge_x=ones(2, 2))
X, W = ones(3, 4), ones(5, 4)


def attend(block=BLOCK, **changes):
    given = {"messages": X, "source": X, "target": X[:2], "vector": ones(2, 2), "edge_map": X[:2]}
    return ops.attend(block, **(given | changes), slope=0.2, rate=0)


WRONG_SHAPES = {
    "aggregate rows": lambda: ops.aggregate(BLOCK, X[:2]),
    "aggregate vector": lambda: ops.aggregate(BLOCK, ones(3)),
    "aggregate bias": lambda: ops.aggregate(BLOCK, X, ones(3)),
    "aggregate heads": lambda: ops.aggregate(BY_HEAD, ones(3, 5)),
    "maximum rows": lambda: ops.maximum(PATTERN, X[:2]),
    "linear width": lambda: ops.linear(ones(3, 3), W),
    "linear sparse width": lambda: ops.linear(CSR(PATTERN), W),
    "linear weight": lambda: ops.linear(X, ones(4)),
    "linear bias": lambda: ops.linear(X, W, ones(4)),
    "linear bias rows": lambda: ops.linear(X, W, ones(2, 5)),
    "linear second weight": lambda: ops.linear(X, W, None, W, None),
    "linear second bias": lambda: ops.linear(X, W, None, W.t(), ones(5)),
    "propagate rows": lambda: ops.propagate(BLOCK, X[:2], W, None),
    "propagate heads": lambda: ops.propagate(BY_HEAD, X, W, None),
    "softmax entries": lambda: ops.row_softmax(BLOCK, ones(2, 1)),
    "softmax vector": lambda: ops.row_softmax(BLOCK, ones(3)),
    "softmax heads": lambda: ops.row_softmax(BY_HEAD, ones(3, 2)),
    "attend messages": lambda: attend(messages=X[:2]),
    "attend message heads": lambda: attend(messages=ones(3, 5)),
    "attend source": lambda: attend(source=ones(3, 2)),
    "attend target": lambda: attend(target=X[:1]),
    "attend vector": lambda: attend(vector=ones(4)),
    "attend edge map": lambda: attend(edge_map=X),
    "head_dots width": lambda: ops.head_dots(X, ones(1, 2, 3)),
    "head_dots vectors": lambda: ops.head_dots(X, ones(1, 2, 2), ones(1, 4, 1)),
    "rectified rows": lambda: ops.rectified_sum(BLOCK, X[:2], ones(4, 2), ones(4)),
    "rectified weight": lambda: ops.rectified_sum(BLOCK, X, ones(4, 1), ones(4)),
    "rectified bias": lambda: ops.rectified_sum(BLOCK, X, ones(4, 2), ones(3)),
    "gather index": lambda: ops.gather(X, tensor([[0]])),
    "pair_dot pairs": lambda: ops.pair_dot(X, tensor([[0], [1]])),
    "pair_product widths": lambda: ops.pair_product(X, ones(3, 2), tensor([[0, 1]])),
    "segments sizes": lambda: ops.segment_products(X, X, [2, 2]),
    "segments rows": lambda: ops.segment_products(X, X[:2], [3]),
    "batch norm width": lambda: BatchNorm(2).then_relu(X),
    "pattern ptr": lambda: Pattern(tensor([[0]]), tensor([0]), 1),
    "weight": lambda: CSR(PATTERN, ones(2)),
    "weight array": lambda: CSR.from_arrays(np.arange(2), np.arange(1), 1, np.ones(2, "f")),
    "edge_x": lambda: replace(BLOCK, edge_x=ones(2, 2)),
    "degree": lambda: replace(BLOCK, degree=ones(2)),
    "diagonal": lambda: replace(BLOCK, diagonal=ones(3)),
    "looped heads": lambda: BY_HEAD.looped,
    "layer rows": lambda: layers.Dense(4, 2)(ones(9, 4), BLOCK),
}
WRONG_DTYPES = {
    "aggregate x": lambda: ops.aggregate(BLOCK, X.long()),
    "aggregate bias": lambda: ops.aggregate(BLOCK, X, ones(4).double()),
    "maximum": lambda: ops.maximum(PATTERN, X.int()),
    "linear weight": lambda: ops.linear(X, W.double()),
    "linear bias": lambda: ops.linear(X, W, ones(5).half()),
    "softmax": lambda: ops.row_softmax(BLOCK, X.long()),
    "attend": lambda: attend(source=X.double()),
    "head_dots": lambda: ops.head_dots(X, ones(1, 2, 2).double()),
    "rectified": lambda: ops.rectified_sum(BLOCK, X, ones(4, 2).double(), ones(4)),
    "gather": lambda: ops.gather(X, tensor([True])),
    "pair_dot": lambda: ops.pair_dot(X, ones(1, 2)),
    "pair_product": lambda: ops.pair_product(X, X.double(), tensor([[0, 1]])),
    "segments": lambda: ops.segment_products(X, X.double(), [3]),
    "dropout": lambda: ops.dropout(X.long(), 0.5),
    "pattern": lambda: Pattern(tensor([0.0, 1.0]), tensor([0]), 1),
    "weight": lambda: CSR(PATTERN, ones(3).long()),
}
OUT_OF_RANGE = {
    "gather": lambda k: ops.gather(X, tensor([0, k])),
    "pair_dot": lambda k: ops.pair_dot(X, tensor([[0, k]])),
    "pair_product source": lambda k: ops.pair_product(X, W, tensor([[k, 0]])),
    "pair_product target": lambda k: ops.pair_product(W, X, tensor([[0, k]])),
    "pattern": lambda k: Pattern(tensor([0, 1]), tensor([k]), 3),
    "replaced pattern": lambda k: replace(PATTERN, col=tensor([0, 1, k])),
}
IMPOSSIBLE = [
    ("must rise", lambda: replace(PATTERN, ptr=tensor([1, 1, 3]))),
    ("must rise", lambda: replace(PATTERN, ptr=tensor([0, 9, 3]))),
    ("must rise", lambda: replace(PATTERN, ptr=tensor([0, 1, 4]))),
    ("negative size", lambda: ops.segment_products(X, X, [5, -2])),
    ("between 0 and 1", lambda: ops.dropout(X, 1.5)),
    ("between 0 and 1", lambda: ops.relu_dropout(X + 0, -0.5)),
    ("degree", lambda: BLOCK.normalized),
    ("square", lambda: BLOCK.assume_symmetric()),
    ("edge features", lambda: layers.GINE(4, 2, 2)(X, Adjacency(PATTERN))),
    ("first of its sources", lambda: TALL.normalized),
    ("first of its sources", lambda: TALL.looped),
    ("first of its sources", lambda: TALL.plus_identity),
    ("first of its sources", lambda: layers.GINE(4, 2, 2)(X[:2], TALL)),
]


@pytest.fixture(params=["kernels", "portable"], autouse=True)
def both_forms(request):
    if request.param == "kernels":
        yield
    else:
        with ops.portable():
            yield


@pytest.mark.parametrize("case", WRONG_SHAPES)
def test_a_wrong_shape_is_refused(case):
    with pytest.raises(ValueError, match="shape"):
        WRONG_SHAPES[case]()


@pytest.mark.parametrize("case", WRONG_DTYPES)
def test_a_wrong_dtype_is_refused(case):
    with pytest.raises(TypeError, match="dtype"):
        WRONG_DTYPES[case]()


@pytest.mark.parametrize("index", [-1, 3, 2**32])
@pytest.mark.parametrize("case", OUT_OF_RANGE)
def test_an_index_out_of_range_is_refused(case, index):
    OUT_OF_RANGE[case](2)
    with pytest.raises(IndexError, match="out of range"):
        OUT_OF_RANGE[case](index)


@pytest.mark.parametrize(("message", "call"), IMPOSSIBLE)
def test_an_impossible_request_is_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_pattern_is_safe_from_later_writes_to_its_arguments():
    col = tensor([1], dtype=torch.int32)
    matrix = CSR(Pattern(tensor([0, 1]), col, 2))
    col.fill_(10**9)
    assert ops.aggregate(matrix, torch.eye(2)).tolist() == [[0, 1]]


def test_checking_a_pattern_reads_no_value_from_the_device():
    assert Pattern(PATTERN.ptr.to("meta"), PATTERN.col.to("meta"), 3).row.is_meta


def test_float64_weights_serve_float32_features():
    weight = tensor([2.0, 1.0, 3.0], dtype=torch.float64)
    out = ops.aggregate(CSR(PATTERN, weight).averaging, torch.eye(3))
    torch.testing.assert_close(out, tensor([[0, 0, 1], [0.25, 0.75, 0]]))


def test_dropout_at_rate_one_gives_zeros():
    assert not ops.dropout(X, 1.0).any()
    assert not ops.relu_dropout(X + 0, 1.0).any()


@pytest.mark.parametrize(("rows", "cols", "width"), [(0, 0, 2), (2, 0, 2), (0, 2, 2), (2, 2, 0)])
def test_empty_inputs_give_zeros(rows, cols, width):
    matrix = CSR.from_arrays(np.zeros(rows + 1), np.zeros(0), cols)
    x = ones(cols, width, requires_grad=True)
    for out in (ops.aggregate(matrix, x), ops.maximum(matrix.pattern, x)):
        assert out.equal(torch.zeros(rows, width))
        assert not torch.autograd.grad(out.sum(), x)[0].any()
