kind: multilabel
fits: [node, edge, graph]
