// Before and after the flows that fill a table.

KERNEL(clear_memory, ClearArgs) {
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < args.count; at += gridDim.x * THREADS) args.memory[at] = {0, 0};
}

// Merges the copies of the first groups' states into their rows. A block takes a group, and a thread a copy.
KERNEL(fold_copies, FoldArgs) {
    u64* row = args.table.rows + blockIdx.x * args.words;
    const u64* copy = args.table.copies + blockIdx.x * args.words * THREADS + threadIdx.x;
    for (u32 word = 0; word < args.words; word++) fold_word(args.folds[word], copy + word * THREADS, THREADS, row + word, 1);
}
