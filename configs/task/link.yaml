# @package _global_
defaults:
  - override /head: common_neighbors

task:
  _target_: gnnpipe.tasks.link.LinkTask
  supervision: fresh
  share: 0.3
  negatives: uniform
  negatives_per_link: 1
  eval_negatives: uniform
  eval_negatives_per_link: 1
  match_unlinked: true
  test_sees_val: false
  seed: ${split.seed}

split:
  ratios: [0.85, 0.05, 0.1]

encoder:
  dropout: 0.2
  plain_last: true
