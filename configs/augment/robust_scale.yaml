robust_scale:
  _target_: gnnpipe.augment.robust_scale.RobustScale
