_target_: gnnpipe.data.benchmarks.tu
fits: [graph, node, link]
name: PROTEINS
attributes: false
