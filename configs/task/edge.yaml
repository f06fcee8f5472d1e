# @package _global_
defaults:
  - override /encoder: sage
  - override /head: hadamard

task:
  _target_: gnnpipe.tasks.edge.EdgeTask
  target: null

encoder:
  dropout: 0.2
  plain_last: true

trainer:
  epochs: 500
