constant:
  _target_: gnnpipe.augment.identity.Constant
