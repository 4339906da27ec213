"""Every number that chooses between strategies or shapes one. None has been tuned on a GPU.

Planners read them as `tuning.NAME`, so that `.ci/gpu sweep` can try others. Any value there gives
right answers, but may change the order of a float sum.
"""

THREADS = 256  # in a block of a map or a reduction; at most 256
FULL_DEVICE = 1 << 18  # threads that keep the largest GPUs busy
#: Up to this many points, launching costs more than any access pattern can. One general kernel
#: then serves every layout, which saves compiling one for each.
SMALL_POINTS = 4096
#: For each thread on CUDA, so that half of a multiprocessor's threads can be resident. A kernel
#: that would spill gets more.
REGISTERS = 64

BYTES_IN_FLIGHT = 32  # for each thread, at least: enough to hide the latency of memory

# Maps
MAP_RESULT_BYTES = 128  # that a thread holds before it stores any
RAGGED_VECTORS = 8  # in a row; from here on, those that straddle two rows are few enough

# Reductions
FOLD_BYTES_IN_FLIGHT = 64  # for each thread, where they take few steps and no spare registers
FOLD_FEW_STEPS = 4
FOLD_MOST_STEPS = 8  # each of which has an address of its own
STATE_BYTES = 64  # for each thread, in registers and again in shared memory
STEPS_PER_THREAD = 8  # where work is cut up to make threads
UNSPLIT_STEPS = 32  # a thread takes these in about the time that a second launch costs
MOST_ROW_PARTS = 2048
SHORT_ROWS_BYTES = 128  # that a thread takes at once, of rows that are compiled in
ROW_BYTES_PER_THREAD = 64

# Fused rows
LONGEST_FUSED_ROW = 1 << 16  # points; one block takes it, and it should stay in the cache
STEPS_IN_A_FUSED_ROW = 4  # for each thread, at least

# Tables of a few groups
TABLE_BYTES = 16 << 10  # for all of a block's warps; at most 16 KiB
TABLE_LEAST_SIDE = 8  # columns that a warp reads together, if a row has as many
TABLE_ENOUGH_WARPS = 4  # in a block; a warp takes fewer columns if that makes room for as many
TABLE_ROWS_PER_GROUP = 8  # in each block, so that clearing and merging its tables cost little
TABLE_MOST_STEPS = 8  # whose loads are in flight together

# Bins of many groups
CELLS_PER_ROW = 2  # at most, so that they take less scratch than a sort would
BIN_ADDENDS = 8  # for each thread, whose loads are in flight together
BIN_SLOTS = 1024  # cells that a block keeps in shared memory; at most 2048
BIN_MOST_BLOCKS = 1024

# Histograms
HISTOGRAM_STEPS = 8  # for each thread
HISTOGRAM_MOST_BLOCKS = 1024

# Scans
SCAN_PIECE = 32  # steps that a thread takes of a long line
SCAN_BYTES_IN_FLIGHT = 32  # of its widest operand
WINDOW_BLOCK = 16  # states that a thread keeps
WINDOW_BYTES = 16 << 10  # of those in a block of threads, unless one warp needs more

# The sorts
KEYS_PER_THREAD = 8
FEW_TILES = 32  # up to here, each tile sums the counts itself, which saves a launch

# Sorted groups
ROWS_PER_THREAD = 8  # in a group of average size
MOST_ROWS_PER_THREAD = 64  # in a short group
MOSTLY_EMPTY = 4  # groups to a row; beyond it, the groups' starts would be most of the scratch
SHORTEST_PIECE = 256
MERGING_BALANCE = 1 << 14  # columns times the square of a merging team

# An election needs a word for each row of the target. Past this many to a key, sorting is cheaper.
SLOTS_PER_ROW = 16
