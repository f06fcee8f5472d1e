# encoder._target_=torch_geometric.nn.ChebConv +encoder.K=2
_target_: ???
