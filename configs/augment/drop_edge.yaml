drop_edge:
  _target_: gnnpipe.augment.structure.DropEdge
  rate: 0.2
