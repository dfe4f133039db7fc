# For cameras where a missed object is costly: more evidence, a tighter budget, and no INT8 in the memory.
precision: int8
budget: 2.5
least_objects: 500
frames: 4800
keep_float: [remember, describe, advance, refine]
