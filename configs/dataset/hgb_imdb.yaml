_target_: gnnpipe.data.benchmarks.hgb
fits: [node, link]
name: imdb
