_target_: gnnpipe.data.synthetic.csl
fits: [graph, link]
seed: 0
