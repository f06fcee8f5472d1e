_target_: gnnpipe.data.synthetic.synthetic_graphs
graphs: 400
labels: ${objective.kind}
seed: 0
