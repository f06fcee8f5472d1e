_target_: gnnpipe.data.triples.Triples
fits: [triple]
path: ???
head: null
relation: null
tail: null
header: null
encoding: utf-8
