# @package _global_
task:
  _target_: gnnpipe.tasks.node.NodeTask

encoder:
  # Keeps a node's own features apart from its neighbours', which may be unlike it.
  residual: true
