# The defaults. Copy this file, change it, and pass it with --recipe.
precision: int8
# The most, in percent, of any one clip's objects that may be lost or invented. Lower leaves more in float.
budget: 5
# The held-back key frames must show this many objects in all.
least_objects: 100
# Shared among the videos, though each gives at least 144. The last third is held back.
frames: 960
# Blocks to leave in float whatever their sensitivity, by any part of their names, such as "stages.0".
keep_float: []
