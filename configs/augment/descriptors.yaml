descriptors:
  _target_: gnnpipe.augment.summary.Descriptors
  fits: [graph]
