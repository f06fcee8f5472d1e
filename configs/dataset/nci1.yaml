_target_: gnnpipe.data.benchmarks.tu
fits: [graph, node, link]
name: NCI1
attributes: false
