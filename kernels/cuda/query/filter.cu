// Writes `mask`, with a thread for each row. It needs the generated `passes`.

KERNEL(filter, QueryArgs) {
    if (already_failed(args.status)) return;
    const u32 row = blockIdx.x * THREADS + threadIdx.x;
    bool needs_cpu = false;
    const u32 word = __ballot_sync(ALL_LANES, row < args.rows && passes(args, row, needs_cpu));
    if (row < args.rows && row % WARP == 0) args.mask[row / WARP] = word;
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
