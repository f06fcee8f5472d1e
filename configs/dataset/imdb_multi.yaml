_target_: gnnpipe.data.benchmarks.tu
fits: [graph, link]
name: IMDB-MULTI
attributes: false
