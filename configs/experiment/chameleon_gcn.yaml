# @package _global_
# Luo et al. 2024, on chameleon_filtered.npz; runs=10 takes its ten splits.
defaults:
  - override /dataset: file
  - override /encoder: gcn
  - override /augment: []

encoder:
  layers: 5
  hidden: 512
  norm: null
  residual: false
  dropout: 0.2
  input_dropout: 0.0
optimizer:
  lr: 0.005
  weight_decay: 0.001
trainer:
  epochs: 200
  patience: null
