// Before and after the flows that fill a table.

KERNEL(clear_memory, ClearArgs) {
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < args.count; at += gridDim.x * THREADS) args.memory[at] = {0, 0};
}

// Merges the copies of the first groups' states into their rows. A block takes a group, and a thread a copy.
KERNEL(fold_copies, FoldArgs) {
    u64* row = args.table.rows + blockIdx.x * args.words;
    const u64* copy = args.table.copies + blockIdx.x * args.words * THREADS + threadIdx.x;
    for (u32 word = 0; word < args.words; word++, copy += THREADS) {
        const u32 fold = args.folds[word];
        if (fold == Fold::AddWide && (*copy || copy[THREADS])) add_wide(row + word, row + word + 1, slot_int({*copy, copy[THREADS]}));
        if (*copy == 0) continue;
        if (fold == Fold::Add) atomicAdd(row + word, *copy);
        if (fold == Fold::AddDouble) atomicAdd((double*)row + word, double_at(copy));
        if (fold == Fold::Max) atomicMax(row + word, *copy);
    }
}
