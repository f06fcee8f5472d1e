graphlets:
  _target_: gnnpipe.augment.features.Graphlets
  budget: 2.0e+10
