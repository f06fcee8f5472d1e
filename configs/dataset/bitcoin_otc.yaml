_target_: gnnpipe.data.benchmarks.bitcoin_otc
fits: [edge, link]
sign: false
label_delay: null
