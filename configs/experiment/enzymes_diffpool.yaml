# @package _global_
# On the folds of Errica et al. 2020, given as split.path.
defaults:
  - override /task: graph
  - override /dataset: enzymes
  - override /encoder: sage
  - override /head: diffpool
  - override /scheduler: cosine
  - override /augment: []

split:
  path: ???
metric: accuracy
encoder:
  layers: 3
  hidden: 64
  norm: batch
  residual: true
  dropout: 0.0
  input_dropout: 0.0
head:
  levels: 2
  ratio: 0.25
optimizer:
  lr: 0.003
  weight_decay: 0.0
trainer:
  epochs: 120
  patience: null
  batch_size: 32
  clip: 2
