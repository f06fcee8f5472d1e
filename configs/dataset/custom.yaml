# dataset._target_=torch_geometric.datasets.WebKB +dataset.name=texas
_target_: ???
