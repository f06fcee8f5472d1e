_target_: torch_geometric.datasets.HGBDataset
fits: [node, link]
name: freebase
