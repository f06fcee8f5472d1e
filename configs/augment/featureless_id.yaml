featureless_id:
  _target_: gnnpipe.augment.typed.FeaturelessId
  fits: [node, edge, link]
  min_degree: 0
