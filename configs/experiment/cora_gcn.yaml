# @package _global_
# Kipf and Welling 2017, public split.
defaults:
  - override /dataset: cora
  - override /augment: [normalize]
  - override /encoder: gcn
  - override /head: identity

encoder:
  hidden: 16
  layers: 2
  dropout: 0.5
  input_dropout: 0.5
  norm: null
  residual: false
optimizer:
  lr: 0.01
  weight_decay: 5.0e-4
trainer:
  epochs: 200
  patience: null
  select: loss
