"""Estimates of peak memory use in training. docs/scaling.md compares them with real runs."""

from collections.abc import Sequence

from gnnpipe.graph import Graph
from gnnpipe.tasks.task import Views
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


def advice_within(
    room: float, views: Views, hidden: int, layers: int, tried: int | None, sampled: bool
) -> str:
    """Return a sentence on how to make training fit in `room` bytes.

    `tried` is a batch size that did not fit, and `sampled` says whether it used sampling.
    """
    view = views["train"][-1]
    # A held-out part's outputs are scored together, whatever the size of a batch.
    held_out = max(sum(len(part.examples) for part in views[stage]) for stage in ("val", "test"))
    if (least := output_bytes(view, held_out)) > room:
        return (
            f"Smaller batches would not help, since scoring {held_out:,} held-out examples takes "
            f"about {least / 1e9:.1f} GB beside the data. Allow more memory, or hold out fewer "
            "with split.ratios."
        )
    if (graphs := view.inputs.num_graphs) > 1:
        whole = full_batch_bytes(view.inputs, hidden, layers) + output_bytes(
            view, len(view.examples)
        )
        size = min(room / whole * graphs, (tried or graphs) / 2)
        return f"These settings should fit: trainer.batch_size={max(1, int(size))}"
    largest = min(1024, tried // 2) if tried and sampled else 1024
    return f"These settings should fit: {_sampling_within(room, view, hidden, layers, largest)}"


def _sampling_within(room: float, view: View, hidden: int, layers: int, largest: int) -> str:
    """Return the arguments for the largest fanouts and batches, up to `largest`, that fit."""
    graph, ends = view.inputs, view.examples.anchors.shape[1]

    def fits(size: int, fanouts: Sequence[int]) -> bool:
        step = step_bytes(graph, hidden, layers, ends * size, fanouts)
        return step + output_bytes(view, size) <= room

    options = [(largest >> k or 1, fanouts) for fanouts in _FANOUTS for k in range(5)]
    size, fanouts = next((found for found in options if fits(*found)), options[-1])
    narrower = hidden
    while narrower > 1 and evaluation_bytes(graph, narrower) > room:
        narrower //= 2
    sampling = f"'augment.neighbor_sampling.fanouts=[{','.join(map(str, fanouts))}]'"
    width = f" encoder.hidden={narrower}" * (narrower < hidden)
    return f"'augment=[auto,neighbor_sampling]' {sampling} trainer.batch_size={size}{width}"
