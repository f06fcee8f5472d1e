known_labels:
  _target_: gnnpipe.augment.known_labels.KnownLabels
  fits: [node, edge]
  share: 0.3
  ends: true
