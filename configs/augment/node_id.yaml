node_id:
  _target_: gnnpipe.augment.identity.NodeId
