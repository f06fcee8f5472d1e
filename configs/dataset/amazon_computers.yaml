_target_: torch_geometric.datasets.Amazon
fits: [node, link]
name: Computers
