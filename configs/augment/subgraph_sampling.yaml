subgraph_sampling:
  _target_: gnnpipe.augment.samplers.SubgraphSampling
  fits: [node, edge, link]
  method: walk
  nodes: 5000
  walk_length: 2
  clusters: 8
