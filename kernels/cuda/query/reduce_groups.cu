// Aggregates in registers, with a block for each group in each of `copies` shares of the rows. Without
// `leaders`, all rows that pass are one group. With them it reads the `mask` and `ranks` of the leaders too.
// It needs the generated `passes` and `Aggregates`.

KERNEL(reduce_groups, QueryArgs) {
    SHARED ReduceState state;
    if (already_failed(args.status)) return;
    const u32 group = blockIdx.x % args.groups, copy = blockIdx.x / args.groups;
    bool needs_cpu = false;
    Aggregates aggregates;
#pragma unroll 1
    for (u32 row = copy * THREADS + threadIdx.x; row < args.rows; row += args.copies * THREADS) {
        bool belongs;
        if (Aggregates::GROUPED) {
            const u32 leader = args.leaders[row];
            belongs = leader != NO_LEADER && rank(args.mask, args.ranks, leader) == group;
        } else {
            belongs = args.filtered || passes(args, row, needs_cpu);
        }
        if (belongs) aggregates.add(args, row, needs_cpu);
    }
    Partial* partial = args.partials + blockIdx.x * Aggregates::COUNT;
    aggregates.each([&](auto& accumulator) { finish(accumulator, state, *partial++); });
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
