// Builds a join's index.

// For a key of one signed word. Two answers, which start as zeros, receive the greatest and the complement of the
// least, as `sortable` numbers.
KERNEL(measure_keys, IndexArgs) {
    const KeyColumn key = args.table.keys[0];
    u64 greatest = 0, least = 0;
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < args.table.count; at += gridDim.x * THREADS) {
        const u64* row = args.table.rows + at * args.table.words;
        if (!is_set(row, key.column)) continue;
        greatest = Greatest()(greatest, sortable((i64)row[key.word]));
        least = Greatest()(least, ~sortable((i64)row[key.word]));
    }
    greatest = warp_scan(greatest, Greatest());
    least = warp_scan(least, Greatest());
    if (threadIdx.x % WARP == WARP - 1) {
        atomicMax(args.answers, greatest);
        atomicMax(args.answers + 1, least);
    }
}

// The bits, the heads and one answer start as zeros. The answer says whether any chain has two rows.
KERNEL(index_rows, IndexArgs) {
    const JoinIndex& index = args.index;
    bool has_chains = false;
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < args.table.count; at += gridDim.x * THREADS) {
        const u64* row = args.table.rows + at * args.table.words;
        u64 hash = 0;
        bool has_null = false;
        for (u32 nth = 0; nth < args.table.key_count; nth++) {
            const KeyColumn key = args.table.keys[nth];
            has_null |= !is_set(row, key.column);
            hash = with_cells(key, row, row, [&](auto value, auto) { return mix_value(hash, as_key(value)); });
        }
        if (has_null && !args.table.nulls_match) continue;
        const u64 position = index.span ? row[args.table.keys[0].word] - index.least : finish_hash(hash) >> index.shift;
        atomicOr(index.bits + position / 32, 1u << position % 32);
        const u32 before = atomicExch(index.heads + (index.span ? position : position / POSITIONS_PER_CHAIN), (u32)at + 1);
        index.next[at] = before;
        has_chains |= before != 0;
    }
    if (__syncthreads_or(has_chains) && threadIdx.x == 0) atomicMax(args.answers, 1ull);
}
