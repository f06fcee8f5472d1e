# @package _global_
# Message passing alone cannot tell regular graphs apart.
defaults:
  - override /task: graph
  - override /dataset: csl
  - override /augment: [constant]

split:
  by: kfold
  folds: 5
encoder:
  layers: 3
  input_dropout: 0.0
optimizer:
  weight_decay: 0.0
