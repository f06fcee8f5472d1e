drop_edge:
  _target_: gnnpipe.augment.structure.DropEdge
  fits: [node, edge, link, triple, graph]
  rate: 0.2
