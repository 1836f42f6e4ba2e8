// A flow over the cache's tiles. It needs what `flow_arrays` does, and the number of `PLANES`, of which
// every row reads the first `EARLY_PLANES`.

SHARING_KERNEL(flow_tiles, FlowArgs, 3) {
    SHARED Cursor cursors[WARPS][PLANES];
    SHARED u64 known_groups[LISTS_GROUPS ? KNOWN_GROUPS : 1], near[Near::SIZE];
    for (u32 at = threadIdx.x; LISTS_GROUPS && at < KNOWN_GROUPS; at += THREADS) known_groups[at] = 0;
    for (u32 at = threadIdx.x; at < Near::SIZE; at += THREADS) near[at] = 0;
    __syncthreads();
    Cursor* own = cursors[threadIdx.x / WARP];
    Thread self = {args, known_groups, near};
    const bool starts = !__any_sync(ALL_LANES, self.sees_halt());
    bool needs_cpu = false;
    for (u64 stride = (u64)blockIdx.x * args.step; starts && stride < args.tiles.count; stride += (u64)gridDim.x * args.step) {
        const WarpTile tile(args.tiles, stride, own, PLANES, EARLY_PLANES);
        u32 row = tile.start + threadIdx.x % WARP;
#pragma unroll 1
        for (; row < tile.end && !self.has_halted; row += WARP) {
            forget_cursors<PLANES>();
            self.scratch_used = 0;
            consume(args, {own, row}, self, needs_cpu);
        }
        if (!self.has_read(lesser(row, tile.end) - tile.start, needs_cpu)) break;
    }
    Near::hand_over(self, [](u32 word) { return fold_of(word); });
}
