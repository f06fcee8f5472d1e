run_dir: ???
output: null
trust: false
