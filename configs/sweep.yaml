run_dir: null
resume: false
