# @package _global_
# On the folds of Errica et al. 2020, given as split.path.
defaults:
  - override /task: graph
  - override /dataset: nci1
  - override /encoder: gin
  - override /head: sum
  - override /scheduler: cosine
  - override /augment: []

split:
  path: ???
metric: accuracy
encoder:
  layers: 4
  hidden: 64
  norm: batch
  residual: false
  jk: cat
  dropout: 0.1
  input_dropout: 0.0
optimizer:
  lr: 0.01
  weight_decay: 0.0
trainer:
  epochs: 100
  patience: null
  batch_size: 128
