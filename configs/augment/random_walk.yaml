random_walk:
  _target_: gnnpipe.augment.features.RandomWalk
  steps: 16
  walks: null
  budget: 1.0e+10
