cycles:
  _target_: gnnpipe.augment.features.Cycles
  max_length: 6
  edges: false
  budget: 2.0e+10
