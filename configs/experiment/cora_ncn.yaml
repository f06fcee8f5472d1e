# @package _global_
# Wang et al. 2024: 70/10/20, common neighbours, supervised links hidden from messages.
defaults:
  - override /task: link
  - override /dataset: cora
  - override /encoder: gcn
  - override /head: common_neighbors

split:
  ratios:
  - 0.7
  - 0.1
  - 0.2
task:
  match_unlinked: false  # the published negatives are uniform
  share: 0.15
metric: hits@100
encoder:
  hidden: 256
  layers: 1
  input_dropout: 0.85
  residual: linear
  norm: layer
  activation: tanh
  plain_last: false
  dropout: 0.0
head:
  dropout: 0.3
optimizer:
  lr: 0.005
  weight_decay: 0.0
trainer:
  epochs: 500
  patience: 100
