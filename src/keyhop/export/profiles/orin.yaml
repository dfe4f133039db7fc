# Jetson Orin. The GPU shares as little as 4 GB with everything else.
gpu: Orin
batches: [1, 4]
workspace_megabytes: 1024
optimization_level: 3
