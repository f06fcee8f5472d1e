"""Eigenvectors of the normalised Laplacian with the smallest eigenvalues."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from gnnpipe.console import in_chunks, say
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array

_DENSE_UP_TO = 400


def eigenvectors(graph: Graph, count: int, regularize: float = 0) -> Array:
    """Return each graph's eigenvectors for its `count` smallest non-zero eigenvalues.

    The result is [nodes, count], padded with zeros where a graph has fewer. Each connected
    component has a trivial eigenvector of eigenvalue zero, which only identifies the component and
    is skipped. Signs are fixed by making the entry of largest magnitude positive.

    `regularize` times the mean degree is added to each degree, so that the vectors follow
    communities rather than small, loosely attached subgraphs. No vector is trivial then.
    """
    matrix = incoming(graph.undirected)
    degree = matrix.sum(axis=1)
    root = np.sqrt(degree + regularize * degree.mean() * (degree > 0))
    linked = np.flatnonzero(root)
    scale = sp.diags_array(1 / root[linked])
    matrix = sp.csr_array(scale @ matrix[linked][:, linked] @ scale)
    _, component = connected_components(matrix, directed=False)
    trivial = root[linked] / np.sqrt(np.bincount(component, root[linked] ** 2))[component]
    if regularize:
        trivial, component = 0 * trivial, 0 * component

    out = np.zeros((graph.num_nodes, count), np.float32)
    spans = [
        slice(*span) for span in pairwise(linked.searchsorted(graph.node_ptr)) if span[0] < span[1]
    ]
    for chunk in in_chunks("Finding eigenvectors", len(spans)):
        for span in spans[chunk]:
            labels = np.unique(component[span], return_inverse=True)[1]
            vectors = _smoothest(matrix[span, span], trivial[span], labels, count)
            peaks = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0)
            out[linked[span], : vectors.shape[1]] = vectors * np.sign(peaks)
    return out


def _smoothest(matrix: sp.csr_array, trivial: Array, component: Array, count: int) -> Array:
    """Return the top `count` eigenvectors of `matrix`, D^-1/2 A D^-1/2, without the trivial ones.

    Those are excluded by shifting their eigenvalue from 1 to below -1.
    """
    size = len(trivial)
    count = min(count, size - component.max() - 1)
    if count == 0:
        return np.zeros((size, 0))
    if size <= max(_DENSE_UP_TO, 3 * count):
        moved = np.outer(trivial, trivial) * (component[:, None] == component)
        return np.linalg.eigh(matrix.toarray() - 3 * moved)[1][:, : -count - 1 : -1]

    # Single precision halves ARPACK's time, and is ample for features.
    matrix = matrix.astype(np.float32)
    onto = sp.csr_array((trivial.astype(np.float32), component, np.arange(size + 1)))
    off = sp.csr_array(3 * onto.T)
    operator = LinearOperator(
        matrix.shape, lambda x: matrix @ x - onto @ (off @ x), dtype=np.float32
    )
    start = np.random.default_rng(0).standard_normal(size, np.float32)
    try:
        values, vectors = eigsh(operator, count, which="LA", v0=start, tol=1e-3, maxiter=200)
    except ArpackNoConvergence as partial:
        values, vectors = partial.eigenvalues, partial.eigenvectors
        say(f"spectral: only {len(values)} of {count} eigenvectors converged; the rest are zero.")
    return vectors[:, (-values).argsort()]
