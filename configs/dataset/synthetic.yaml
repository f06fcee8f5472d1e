_target_: gnnpipe.data.synthetic.synthetic
fits: [node, edge, link]
nodes: 2000
features: 32
labels: ${objective.kind}
seed: 0
