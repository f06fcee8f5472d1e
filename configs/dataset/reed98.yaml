_target_: torch_geometric.datasets.LINKXDataset
fits: [node, link]
name: reed98
