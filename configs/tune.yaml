trials: null   # for each fold, counting earlier and parallel workers
seconds: null  # for this whole command
seeds: 5       # how many times the best GNN trains, as far as seconds allows
prune: true    # stop trials that fall below the median
space: null    # a YAML file in place of the default space and portfolio below
run_dir: null  # the same command continues the search in it

# A list gives choices, and low and high a range. A task searches its own and, except for triples, `all`.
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
    encoder.layers: {low: 1, high: 12, log: true}
    encoder.input_dropout: [0.0, 0.2, 0.5, 0.7]
    trainer.epochs: [300, 1000]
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
  triple:
    encoder.hidden: [100, 200, 400]
    head.penalty: {low: 0.001, high: 0.3, log: true}
    trainer.batch_size: [256, 1024]
  graph:
    encoder: [gin, sage, gcn]
    encoder.layers: {low: 1, high: 8}
    head: [mean, sum, max, attention]
    trainer.batch_size: [32, 128]
    augment: [[auto], [auto, virtual_node], [auto, cycles], [auto, degree, random_walk]]

# Points of those spaces that follow the config as given. A key that one lacks stays as given.
portfolio:
  node:
    # For few labels and neighbours that are alike
    - {encoder: gcn, encoder.layers: 2, encoder.hidden: 64, encoder.norm: null, encoder.residual: false,
       encoder.dropout: 0.5, encoder.input_dropout: 0.5, optimizer.lr: 0.01, optimizer.weight_decay: 0.0005,
       augment: [normalize, auto]}
    # For many labels that depend on a wide neighbourhood
    - {encoder: sage, encoder.layers: 10, encoder.hidden: 64, encoder.norm: batch, encoder.residual: true,
       encoder.dropout: 0.2, encoder.input_dropout: 0.0, optimizer.lr: 0.01, optimizer.weight_decay: 0.0,
       trainer.epochs: 1000}
    - {encoder: sage, encoder.layers: 3, encoder.hidden: 64, encoder.norm: layer, encoder.residual: true,
       encoder.dropout: 0.3, optimizer.lr: 0.01, augment: [auto, known_labels]}
    - {encoder: gat, encoder.layers: 2, encoder.hidden: 64, encoder.norm: null, encoder.residual: false,
       encoder.dropout: 0.6, encoder.input_dropout: 0.7, optimizer.lr: 0.005, optimizer.weight_decay: 0.0005}
    - {encoder: gcn, encoder.layers: 4, encoder.hidden: 128, encoder.norm: batch, encoder.residual: true,
       encoder.jk: cat, encoder.dropout: 0.5, optimizer.lr: 0.005, augment: [auto, degree]}
  edge:
    - {encoder: sage, encoder.layers: 1, encoder.hidden: 128, augment: [auto, known_labels]}
    - {encoder: gat, encoder.layers: 2, encoder.norm: layer, encoder.residual: true, optimizer.lr: 0.005}
    - {encoder: sage, encoder.layers: 4, encoder.norm: layer, encoder.residual: true, encoder.jk: cat,
       head: common_neighbors, augment: [auto, degree]}
  link:
    - {encoder: gcn, encoder.layers: 1, encoder.hidden: 256, encoder.input_dropout: 0.6, optimizer.lr: 0.005}
    - {encoder: gcn, encoder.layers: 4, encoder.hidden: 128, encoder.norm: layer, encoder.residual: true,
       encoder.jk: cat, optimizer.lr: 0.005, augment: [auto, degree]}
    - {encoder: sage, encoder.layers: 2, encoder.norm: layer, head: hadamard, augment: [auto, drop_edge]}
  triple:
    - {encoder.hidden: 400}
  graph:
    - {encoder: gin, encoder.layers: 6, encoder.hidden: 128, encoder.dropout: 0.0, optimizer.lr: 0.001,
       augment: [auto, degree, random_walk]}
    - {encoder: gcn, encoder.layers: 2, encoder.jk: cat, encoder.dropout: 0.3, head: mean}
    - {encoder: gin, encoder.layers: 4, head: attention, augment: [auto, virtual_node]}
    - {encoder: sage, encoder.layers: 3, head: max, augment: [auto, cycles]}
