neighbor_sampling:
  _target_: gnnpipe.augment.samplers.NeighborSampling
  fits: [node, edge, link]
  fanouts: [15, 10]
  batch_size: null
