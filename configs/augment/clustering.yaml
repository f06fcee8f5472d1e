clustering:
  _target_: gnnpipe.augment.features.Clustering
  budget: 2.0e+10
