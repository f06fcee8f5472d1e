# @package _global_
task:
  _target_: gnnpipe.tasks.node.NodeTask
