"""The loops as GPU kernels, in the C that CUDA and OpenCL share, and all that their drivers share.

A target supplies a *prelude* that defines these names, so no template asks which target it serves:

    i8 ... u64, f32, f64         types; f64 only where the device has it
    KERNEL(threads), FUNCTION    what a definition starts with
    BLOCK_FUNCTION               the same, for a function that takes shared memory
    RARE_FUNCTION                the same, for one that stays out of line
    GLOBAL, LOCAL, SHARED        pointers to global and to shared memory; a shared array
    THREAD_ID, BLOCK_ID          the thread in its block, and the block in its launch
    BARRIER, WARP_BARRIER        for a block, and for at least 32 neighbours; all threads arrive
    GLOBAL_BARRIER               a BARRIER after which the block sees its own global writes
    WARP_ANY                     whether any that meet at a WARP_BARRIER may pass a test
    UNROLL, UNROLL_BY, ROLLED    before a loop
    SHUFFLE_WIDTH, SHUFFLE_DOWN  how many threads can trade registers (1 if none), and the trade
    warp_peers, warp_running_sum across 32 neighbours, with one shared word for each thread
    INCREMENT, CLAIM             shared atomics; the second sets a word that is 0, and gives the old
    ADD_TO                       an atomic of 32 bits, which gives the old word
    ADD_TO_LONG, RAISE_TO        global atomics: a sum of 64 bits, and a maximum
    MUL_HI, POPCOUNT             integer instructions
    div_f32, sqrt_f32, fma_f32   correctly rounded, and likewise abs_f32 and those for f64
    f32_of, bits_of_f32, ...     bit casts, and half_to_float and float_to_half
"""
