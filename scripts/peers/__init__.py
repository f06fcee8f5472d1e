"""The benchmark's jobs in plain PyG. Nothing here imports gnnpipe.

A job runs in one of four ways. `stock` is how PyG's examples write it. The others are tuned: fused
Adam, normalisation and loops computed once, sparse features where they are mostly zero, trimmed
sampled layers, negatives without PyG's slow sampler, and validation batches built once. They run on
an `edge_index`, on a `csr` matrix, or `compiled` by torch.compile.
"""
