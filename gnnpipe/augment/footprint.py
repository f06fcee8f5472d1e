"""Estimates of peak memory use in training. docs/scaling.md compares them with real runs."""

from collections.abc import Sequence

from gnnpipe.graph import Graph
from gnnpipe.tasks.view import View

_FANOUTS = ((15, 10), (10, 5), (5, 3), (2,))


def base_bytes(graph: Graph) -> int:
    """Estimate the fixed bytes: the libraries, and each node's label, part and offsets."""
    return 400_000_000 + 100 * graph.num_nodes


def full_batch_bytes(graph: Graph, hidden: int, layers: int) -> int:
    return 4 * (graph.x.size + graph.num_nodes * hidden * (2 * layers + 2) + 8 * graph.num_entries)


def output_bytes(view: View, examples: int) -> int:
    """Estimate the bytes of some examples' outputs, their log-probabilities and both gradients."""
    labels = view.examples.labels
    if view.level == "link":
        return 0
    return 16 * examples * (int(labels.max()) + 1 if labels.ndim == 1 else labels.shape[1])


def step_bytes(graph: Graph, hidden: int, layers: int, seeds: int, fanouts: Sequence[int]) -> int:
    """Estimate the bytes of one step with neighbour sampling, assuming no node is reached twice."""
    degree, nodes, cells = graph.num_entries / graph.num_nodes, float(seeds), 0.0
    for hop in range(layers):
        entries = nodes * min(degree, fanouts[min(hop, len(fanouts) - 1)])
        cells += 4 * nodes * hidden + 8 * entries
        nodes = min(graph.num_nodes, nodes + entries)
    return int(4 * (cells + 2 * nodes * graph.x.size / graph.num_nodes))


def evaluation_bytes(graph: Graph, hidden: int) -> int:
    """Estimate the bytes of a layer's input and output, assuming the examples reach every node."""
    return 4 * 2 * graph.num_nodes * hidden


def settings_within(
    room: float, view: View, hidden: int, layers: int, tried: int | None, sampled: bool
) -> str:
    """Return command-line settings that should make training fit in `room` bytes.

    `tried` is a batch size that did not fit, and `sampled` says whether it used sampling.
    """
    graph = view.inputs
    if graph.num_graphs > 1:
        each = (
            full_batch_bytes(graph, hidden, layers) + output_bytes(view, len(view.examples))
        ) / graph.num_graphs
        size = min(room / each, (tried or graph.num_graphs) / 2)
        return f"trainer.batch_size={max(1, int(size))}"
    largest = min(1024, tried // 2) if tried and sampled else 1024
    ends = view.examples.anchors.shape[1]
    options = [(largest >> k or 1, fanouts) for fanouts in _FANOUTS for k in range(5)]
    size, fanouts = next(
        (
            (size, fanouts)
            for size, fanouts in options
            if step_bytes(graph, hidden, layers, ends * size, fanouts) + output_bytes(view, size)
            <= room
        ),
        options[-1],
    )
    narrower = hidden
    while narrower > 1 and evaluation_bytes(graph, narrower) > room:
        narrower //= 2
    sampling = f"'augment.neighbor_sampling.fanouts=[{','.join(map(str, fanouts))}]'"
    width = f" encoder.hidden={narrower}" * (narrower < hidden)
    return f"'augment=[auto,neighbor_sampling]' {sampling} trainer.batch_size={size}{width}"
