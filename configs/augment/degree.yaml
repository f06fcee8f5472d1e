degree:
  _target_: gnnpipe.augment.features.Degree
  one_hot: false
  max_degree: 32
