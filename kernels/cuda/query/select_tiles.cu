// Finds the rows of tiles that pass the filter. The first of `counts`, which start as zeros, receives their number. If
// that is within `capacity`, `hits` lists them in any order, each as its stretch and its row in the segment. Either
// way, each further count tells whether a stretch has any. It needs the generated `passes`.

CROWDED_KERNEL(select_tiles, QueryArgs, 2) {
    SHARED Cursor cursors[WARPS][PLANES];
    const u32 lane = threadIdx.x % WARP;
    Cursor* own = cursors[threadIdx.x / WARP];
    const volatile u32* counts = args.counts;
    bool needs_cpu = false;
    for (u32 stride = blockIdx.x; stride < args.tiles.count; stride += gridDim.x) {
        if (__any_sync(ALL_LANES, counts[0] > args.capacity && counts[1 + find_stretch(args.tiles, stride)])) continue;
        const WarpTile tile(args.tiles, stride, own, PLANES);
        // Each lane has the verdicts of 32 rows in a row.
        u32 verdicts = 0;
        for (u32 first = tile.start / WARP * WARP; first < tile.end; first += WARP) {
            forget_cursors<PLANES>();
            const u32 row = first + lane;
            const u32 word = __ballot_sync(ALL_LANES, row >= tile.start && row < tile.end && passes(args, {own, row}, needs_cpu));
            if (lane == first / WARP) verdicts = word;
        }
        if (!__any_sync(ALL_LANES, verdicts)) continue;
        const u32 through = warp_scan<u32>(__popc(verdicts), Plus());
        u32 place = 0;
        if (lane == WARP - 1) {
            place = atomicAdd(args.counts, through);
            args.counts[1 + tile.stretch] = 1;
        }
        place = __shfl_sync(ALL_LANES, place, WARP - 1) + through - __popc(verdicts);
        for (; verdicts && place < args.capacity; verdicts &= verdicts - 1) {
            args.hits[place++] = {tile.stretch, tile.tile * TILE + lane * WARP + __ffs(verdicts) - 1};
        }
    }
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
