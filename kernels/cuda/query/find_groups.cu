// Chooses one row of each group as its leader, with a thread for each row. It writes `leaders`, and a `mask`
// of the rows that lead, so a group's number is its leader's rank, and its keys are that row's.
//
// `table` starts as zeros. An entry becomes a leader's row plus one, and then never changes.
// It needs the generated `passes` and `Keys`.

DEVICE u32 find_leader(const QueryArgs& args, u32 row, bool& needs_cpu) {
    const Keys keys(args, row, needs_cpu);
    for (u32 at = (u32)(mix(keys.hash(), 0) >> 32);; at++) {
        u32* entry = args.table + (at & (args.table_size - 1));
        u32 held = *entry;
        if (held == 0) held = atomicCAS(entry, 0u, row + 1);
        if (held == 0) return row;
        if (Keys(args, held - 1, needs_cpu) == keys) return held - 1;
    }
}

KERNEL(find_groups, QueryArgs) {
    if (already_failed(args.status)) return;
    const u32 row = blockIdx.x * THREADS + threadIdx.x;
    bool needs_cpu = false;
    u32 leader = NO_LEADER;
    if (row < args.rows) {
        if (args.filtered || passes(args, row, needs_cpu)) leader = find_leader(args, row, needs_cpu);
        args.leaders[row] = leader;
    }
    const u32 word = __ballot_sync(ALL_LANES, leader == row);
    if (row < args.rows && row % WARP == 0) args.mask[row / WARP] = word;
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
