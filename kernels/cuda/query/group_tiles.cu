// Aggregates the rows of tiles that pass the filter, into the groups of `group_table.cuh`. It needs the generated
// `passes` too.
//
// Atomics for every row would queue up where groups are few. So for each stride, a block takes the keys of a sample of
// its rows as the common ones, and sorts the rows that have those by their keys. A warp then has long runs of one
// group, which it adds up in registers. Only the other rows go to the table one by one.

constexpr u32 COMMON = 64, MAX_PROBES = 8, NOT_COMMON = COMMON;

struct GroupState {
    Cursor cursors[WARPS][PLANES];
    KeyWords keys[COMMON];
    // 0 for a free place.
    u32 hashes[COMMON];
    Partial* groups[COMMON];
    // For each warp and key, how many rows have it, and then where the next of them goes.
    u16 places[WARPS][COMMON];
    u16 starts[COMMON + 1];
    u8 key_of[WARPS * TILE];
    u16 sorted[WARPS * TILE];
    ScanState<u32> scan;

    DEVICE void offer(const KeyWords& words) {
        const u32 hash = words.hash();
        for (u32 probe = 0; probe < MAX_PROBES; probe++) {
            const u32 at = ((hash >> 26) + probe) % COMMON, held = atomicCAS(hashes + at, 0u, hash);
            if (held == 0) keys[at] = words;
            if (held == 0 || held == hash) return;
        }
    }

    DEVICE u32 find(const KeyWords& words) const {
        const u32 hash = words.hash();
        u32 at = hash >> 26;
        for (u32 probe = 1; probe < MAX_PROBES && hashes[at] != hash && hashes[at]; probe++) at = (at + 1) % COMMON;
        return hashes[at] == hash && keys[at] == words ? at : NOT_COMMON;
    }

    // The whole warp calls it. Returns the place of this thread's row, and moves the warp's places on.
    DEVICE u32 take_place(u32 key) {
        const u32 lane = threadIdx.x % WARP, alike = __match_any_sync(ALL_LANES, key);
        u16& next = places[threadIdx.x / WARP][key % COMMON];
        const u32 place = next + __popc(alike & ((1u << lane) - 1));
        __syncwarp();
        if (key != NOT_COMMON && alike >> lane == 1) next = place + 1;
        __syncwarp();
        return place;
    }
};

DEVICE void add_to_group(Aggregates& aggregates, Partial* partial, bool& needs_cpu) {
    if (partial) aggregates.each([&](auto& accumulator) { accumulator.add_to(*partial++, needs_cpu); });
}

// Notes each row's common key, and deals with the rows that have another.
DEVICE void classify_rows(const QueryArgs& args, GroupState& state, const WarpTile& tile, bool& needs_cpu) {
    const u32 warp = threadIdx.x / WARP;
#pragma unroll 1
    for (u32 first = tile.start; first < tile.end; first += WARP) {
        forget_cursors<PLANES>();
        const Row row = {state.cursors[warp], first + threadIdx.x % WARP};
        u32 key = NOT_COMMON;
        if (row.in_tile < tile.end && passes(args, row, needs_cpu)) {
            const KeyWords words = KeyWords::of(Keys(args, row, needs_cpu));
            if ((key = state.find(words)) == NOT_COMMON) {
                Aggregates alone;
                alone.add(args, row, needs_cpu);
                add_to_group(alone, find_group(args, words), needs_cpu);
            }
        }
        if (row.in_tile < tile.end) state.key_of[warp * TILE + row.in_tile] = key;
        state.take_place(key);
    }
}

DEVICE void sort_rows(const QueryArgs& args, GroupState& state, const WarpTile& tile) {
    const u32 own = threadIdx.x;
    u32 rows = 0;
    for (u32 warp = 0; own < COMMON && warp < WARPS; warp++) rows += state.places[warp][own];
    if (rows) state.groups[own] = find_group(args, state.keys[own]);
    u32 next = block_scan(state.scan, rows, Plus()).before;
    if (own <= COMMON) state.starts[own] = next;
    for (u32 warp = 0; own < COMMON && warp < WARPS; warp++) {
        const u32 count = state.places[warp][own];
        state.places[warp][own] = next;
        next += count;
    }
    __syncthreads();
    for (u32 first = tile.start; first < tile.end; first += WARP) {
        const u32 row = first + own % WARP, in_stride = own / WARP * TILE + row;
        const u32 key = row < tile.end ? state.key_of[in_stride] : NOT_COMMON, place = state.take_place(key);
        if (key != NOT_COMMON) state.sorted[place] = in_stride;
    }
}

// Each warp takes an equal share of the sorted rows.
DEVICE void add_runs(const QueryArgs& args, const GroupState& state, bool& needs_cpu) {
    const u32 lane = threadIdx.x % WARP, share = (state.starts[COMMON] + THREADS - 1) / THREADS * WARP;
    const u32 end = lesser<u32>((threadIdx.x / WARP + 1) * share, state.starts[COMMON]);
    for (u32 first = threadIdx.x / WARP * share; first < end;) {
        const u32 key = __popc(__ballot_sync(ALL_LANES, state.starts[1 + lane] <= first)) + __popc(__ballot_sync(ALL_LANES, state.starts[1 + WARP + lane] <= first));
        const u32 run_end = lesser<u32>(state.starts[key + 1], end);
        Aggregates aggregates;
#pragma unroll 1
        for (u32 at = first + lane; at < run_end; at += WARP) {
            const u32 in_stride = state.sorted[at];
            aggregates.add(args, {state.cursors[in_stride / TILE], in_stride % TILE}, needs_cpu);
        }
#pragma unroll 1
        for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
            aggregates.each([&](auto& own) { own.add(shuffled(own.value, lane ^ distance), shuffled(own.count, lane ^ distance)); });
        }
        if (lane == 0) add_to_group(aggregates, state.groups[key], needs_cpu);
        first = run_end;
    }
}

CROWDED_KERNEL(group_tiles, QueryArgs, 3) {
    SHARED GroupState state;
    Cursor* own = state.cursors[threadIdx.x / WARP];
    bool needs_cpu = false;
    for (u32 stride = blockIdx.x; stride < args.tiles.count; stride += gridDim.x) {
        if (already_failed(args.status)) return;
        if (threadIdx.x < COMMON) state.hashes[threadIdx.x] = 0;
        for (u32 key = threadIdx.x % WARP; key < COMMON; key += WARP) state.places[threadIdx.x / WARP][key] = 0;
        const WarpTile tile(args.tiles, stride, own, PLANES);
        __syncthreads();
        // The sample ignores the filter, which may leave too few rows to show what is common. An odd step between its
        // rows keeps it from falling in with a pattern of theirs.
        bool unused = false;
        if (tile.start < tile.end) state.offer(KeyWords::of(Keys(args, {own, tile.start + threadIdx.x % WARP * 31 % (tile.end - tile.start)}, unused)));
        __syncthreads();
        classify_rows(args, state, tile, needs_cpu);
        __syncthreads();
        sort_rows(args, state, tile);
        __syncthreads();
        add_runs(args, state, needs_cpu);
    }
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
