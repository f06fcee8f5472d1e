two_hop:
  _target_: gnnpipe.augment.structure.TwoHop
  counts: false
  max_per_node: null
  max_degree: null
  budget: 5.0e+7
