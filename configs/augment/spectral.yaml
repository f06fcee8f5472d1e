spectral:
  _target_: gnnpipe.augment.features.Spectral
  fits: [node, edge, link]
  dimensions: 32
  regularize: 0
