// Aggregates the rows of tiles that pass the filter, as one group, and writes each block's `partials`. It needs the
// generated `passes` and `Aggregates`.

CROWDED_KERNEL(reduce_tiles, QueryArgs, 2) {
    SHARED Cursor cursors[WARPS][PLANES];
    SHARED ReduceState state;
    Cursor* own = cursors[threadIdx.x / WARP];
    bool needs_cpu = false;
    Aggregates aggregates;
    for (u32 stride = blockIdx.x; stride < args.tiles.count; stride += gridDim.x) {
        const WarpTile tile(args.tiles, stride, own, PLANES);
#pragma unroll 1
        for (u32 row = tile.start + threadIdx.x % WARP; row < tile.end; row += WARP) {
            forget_cursors<PLANES>();
            if (passes(args, {own, row}, needs_cpu)) aggregates.add(args, {own, row}, needs_cpu);
        }
    }
    Partial* partial = args.partials + blockIdx.x * Aggregates::COUNT;
    aggregates.each([&](auto& accumulator) { finish(accumulator, state, *partial++); });
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
