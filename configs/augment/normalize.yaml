normalize:
  _target_: gnnpipe.augment.normalize.Normalize
