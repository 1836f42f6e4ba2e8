// A flow over decoded arrays, or over a table's rows. It needs the generated `consume`, `LISTS_GROUPS`, `Near` and `fold_of`.

// A warp's rows at a time. A table may have few, and each may have many partners.
constexpr u32 PIECE = 4 * WARP;

SHARING_KERNEL(flow_arrays, FlowArgs, 3) {
    SHARED u64 known_groups[LISTS_GROUPS ? KNOWN_GROUPS : 1], near[Near::SIZE];
    for (u32 at = threadIdx.x; LISTS_GROUPS && at < KNOWN_GROUPS; at += THREADS) known_groups[at] = 0;
    for (u32 at = threadIdx.x; at < Near::SIZE; at += THREADS) near[at] = 0;
    if (already_failed(args.status)) return;
    Thread self = {args, known_groups, near};
    const bool starts = !__any_sync(ALL_LANES, self.sees_halt());
    bool needs_cpu = false;
    const u64 apart = (u64)args.step * PIECE;
    for (u64 first = (blockIdx.x * WARPS + threadIdx.x / WARP) * apart; starts && first < args.rows; first += gridDim.x * WARPS * apart) {
        const u32 end = lesser<u64>(first + PIECE, args.rows);
        u32 row = first + threadIdx.x % WARP;
#pragma unroll 1
        for (; row < end && !self.has_halted; row += WARP) {
            self.scratch_used = 0;
            consume(args, row, self, needs_cpu);
        }
        if (!self.has_read(lesser(row, end) - first, needs_cpu)) break;
    }
    Near::hand_over(self, [](u32 word) { return fold_of(word); });
}
