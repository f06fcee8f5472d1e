pagerank:
  _target_: gnnpipe.augment.features.PageRank
  damping: 0.85
