# @package _global_
defaults:
  - override /dataset: synthetic_graphs
  - override /split: graph
  - override /encoder: gin
  - override /head: sum
  - override /scheduler: warm_cosine

task:
  _target_: gnnpipe.tasks.graph.GraphTask

encoder:
  layers: auto
  dropout: 0.1
  norm: batch
  residual: true

optimizer:
  lr: 0.003

trainer:
  epochs: 100
  patience: 50
  batch_size: 64
