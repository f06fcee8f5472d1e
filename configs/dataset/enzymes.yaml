_target_: gnnpipe.data.benchmarks.tu
fits: [graph, node, link]
name: ENZYMES
attributes: true
