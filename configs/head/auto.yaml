# cosine for recommending, and otherwise common_neighbors with these keys.
_target_: gnnpipe.nn.heads.cosine.for_links
fits: [link]
hidden: ${encoder.hidden}
layers: 2
dropout: 0.0
