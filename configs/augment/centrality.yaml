centrality:
  _target_: gnnpipe.augment.features.Centrality
  measures: [eigenvector, closeness, betweenness, core]
  exact_up_to: 2.0e+8
  samples: 128
