# @package _global_
# Velickovic et al. 2018, public split. The decay is twice theirs, chosen on validation.
defaults:
  - override /dataset: citeseer
  - override /augment: [normalize]
  - override /encoder: gat
  - override /head: identity

encoder:
  hidden: 64
  heads: 8
  layers: 2
  activation: elu
  dropout: 0.6
  input_dropout: 0.6
  attention_dropout: 0.6
  norm: null
  residual: false
optimizer:
  lr: 0.005
  weight_decay: 1.0e-3
trainer:
  epochs: 1000
  patience: 100
