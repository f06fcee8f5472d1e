virtual_node:
  _target_: gnnpipe.augment.structure.VirtualNode
