kind: regression
fits: [node, edge, graph]
