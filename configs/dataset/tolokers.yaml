_target_: torch_geometric.datasets.HeterophilousGraphDataset
fits: [node, link]
name: tolokers
