# @package _global_
# Luo et al. 2024; runs=3 takes the first three published splits.
defaults:
  - override /dataset: minesweeper
  - override /encoder: gcn
  - override /augment: []

encoder:
  layers: 12
  hidden: 64
  norm: batch
  residual: linear
  dropout: 0.2
  input_dropout: 0.0
optimizer:
  lr: 0.01
  weight_decay: 0.0
trainer:
  epochs: 2000
  patience: null
