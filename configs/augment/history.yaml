history:
  _target_: gnnpipe.augment.history.HistoryAugment
  fits: [node, edge, link]
  windows: [0.001, 0.01, 0.1]
  labels: true
  decay: 0.25
