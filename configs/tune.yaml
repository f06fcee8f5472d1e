trials: null   # for each fold, counting earlier and parallel workers
seconds: null  # for this process's search
seeds: 5       # how many times the winner trains
prune: true    # stop trials that fall below the median
space: null    # a YAML file in place of the default space below
run_dir: null  # the same command continues the search in it

# A list gives choices, and low and high a range. A task searches `all` and its own.
spaces:
  all:
    encoder.hidden: [32, 64, 128, 256]
    encoder.layers: {low: 1, high: 4}
    encoder.dropout: {low: 0.0, high: 0.7}
    encoder.norm: [null, batch, layer]
    encoder.residual: [false, true]
    encoder.jk: [null, cat]
    optimizer.lr: {low: 0.001, high: 0.03, log: true}
    optimizer.weight_decay: [0.0, 0.00005, 0.0005, 0.005]
  node:
    encoder: [gcn, sage, gat]
    encoder.input_dropout: [0.0, 0.2, 0.5, 0.7]
    augment: [[auto], [auto, drop_edge], [normalize, auto], [auto, degree], [auto, known_labels]]
  edge:
    encoder: [sage, gcn, gat]
    head: [hadamard, bilinear, common_neighbors]
    augment: [[auto], [auto, degree], [auto, known_labels], [auto, degree, pagerank, known_labels]]
  link:
    encoder: [gcn, sage, gat]
    encoder.input_dropout: [0.0, 0.3, 0.6]
    head: [common_neighbors, hadamard, dot]
    task.share: {low: 0.1, high: 0.5}
    augment: [[auto], [auto, drop_edge], [auto, degree]]
  graph:
    encoder: [gin, sage, gcn]
    head: [mean, sum, max, attention]
    trainer.batch_size: [32, 128]
    augment: [[auto], [auto, virtual_node], [auto, cycles], [auto, degree, random_walk]]
