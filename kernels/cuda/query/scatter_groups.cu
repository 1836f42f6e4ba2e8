// Aggregates by atomics into `partials`, which start as zeros, with a thread for each row. Several `copies`
// spread the traffic to each group. It reads `leaders`, with their `mask` and `ranks`, and needs the
// generated `Aggregates`.

KERNEL(scatter_groups, QueryArgs) {
    if (already_failed(args.status)) return;
    const u32 row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= args.rows || args.leaders[row] == NO_LEADER) return;
    bool needs_cpu = false;
    Aggregates aggregates;
    aggregates.add(args, row, needs_cpu);
    const u64 place = (u64)(row % args.copies) * args.groups + rank(args.mask, args.ranks, args.leaders[row]);
    Partial* partial = args.partials + place * Aggregates::COUNT;
    aggregates.each([&](auto& accumulator) { accumulator.add_to(*partial++, needs_cpu); });
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
