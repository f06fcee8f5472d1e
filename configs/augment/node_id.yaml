node_id:
  _target_: gnnpipe.augment.identity.NodeId
  fits: [node, edge, link, triple]
