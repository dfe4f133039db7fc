# Tesla T4: Turing, 16 GB.
gpu: T4
batches: [1, 8]
workspace_megabytes: 4096
optimization_level: 3
