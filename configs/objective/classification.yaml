kind: classification
fits: [node, edge, graph]
