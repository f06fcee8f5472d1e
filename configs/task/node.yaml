# @package _global_
task:
  _target_: gnnpipe.tasks.node.NodeTask
  target: null

encoder:
  hidden: auto
  # Usually true, which keeps a node's own features apart from its neighbours'.
  residual: auto
