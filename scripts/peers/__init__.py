"""The benchmark's jobs in plain PyG. Of gnnpipe it uses only the repair that PyG needs on Python 3.15.

A job runs in one of four ways. `stock` is how PyG's examples write it. The others are tuned: fused
Adam, normalisation and loops computed once, sparse features where they are mostly zero, trimmed
sampled layers, negatives without PyG's slow sampler, and validation batches built once. They run on
an `edge_index`, on a `csr` matrix, or `compiled` by torch.compile.
"""

import sys

if sys.version_info >= (3, 15):
    from gnnpipe.nn.pyg_repair import repair

    repair()
