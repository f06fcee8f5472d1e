_target_: gnnpipe.data.benchmarks.tu
fits: [graph, link]
name: IMDB-BINARY
attributes: false
