# L4: Ada, 24 GB.
gpu: L4
batches: [1, 4, 16]
workspace_megabytes: 8192
optimization_level: 3
