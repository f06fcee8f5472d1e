summary:
  _target_: gnnpipe.augment.summary.Summary
  fits: [graph]
