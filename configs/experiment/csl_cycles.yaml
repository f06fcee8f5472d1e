# @package _global_
# Cycles up to length 8 separate all ten classes.
defaults:
  - override /task: graph
  - override /dataset: csl
  - override /augment: [cycles]

split:
  by: kfold
  folds: 5
augment:
  cycles:
    max_length: 8
encoder:
  layers: 3
  input_dropout: 0.0
optimizer:
  weight_decay: 0.0
