fits: [node, edge, link, triple, graph]
kind: auto
