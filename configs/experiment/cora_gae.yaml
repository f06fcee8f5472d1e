# @package _global_
# Kipf and Welling 2016: 85/5/10, one random negative for each link.
defaults:
  - override /task: link
  - override /dataset: cora
  - override /encoder: gcn
  - override /head: dot

task:
  match_unlinked: false  # the published negatives are uniform
encoder:
  hidden: 32
  out: 16
  dropout: 0.0
  layers: 2
  input_dropout: 0.0
  norm: null
optimizer:
  lr: 0.01
  weight_decay: 0.0
trainer:
  epochs: 200
  patience: null
