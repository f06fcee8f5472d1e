# dataset._target_=torch_geometric.datasets.WebKB +dataset.name=texas
_target_: ???
directed: null
label_delay: null
