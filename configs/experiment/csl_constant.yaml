# @package _global_
# Message passing alone cannot tell regular graphs apart.
defaults:
  - override /task: graph
  - override /dataset: csl
  - override /augment: [constant]

split:
  by: kfold
  folds: 5
