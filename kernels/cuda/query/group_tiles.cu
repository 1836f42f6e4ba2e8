// Aggregates the rows of tiles that pass the filter, into the groups of `group_table.cuh`. It also needs the generated
// `passes`, and `Identity`: some words that, within one segment, are equal only for rows whose keys are.
//
// Atomics for every row would queue up where groups are few. So for each stride, a block takes the identities of a sample
// of its rows as the common ones, and sorts its rows by them. A warp then has long runs of one group, which it adds up in
// registers. Only the other rows go to the table one by one.

// A row's bucket is the place of its identity among the common ones, or one of the two after those.
constexpr u32 COMMON = 128, UNCOMMON = COMMON, DROPPED = COMMON + 1, BUCKETS = COMMON + 2;
constexpr u32 MAX_PROBES = 16, SAMPLES_PER_WARP = 2 * WARP;

// Never 0.
DEVICE u32 hash_of(const Identity& identity) {
    u32 hash = 0;
#pragma unroll
    for (const u32 word : identity.words) hash = (hash ^ hash >> 15 ^ word) * 0x9e3779b1u;
    return hash | 1;
}

struct GroupState {
    Cursor cursors[WARPS][PLANES];
    // A hash table, in which a hash of 0 marks a free place.
    u32 hashes[COMMON];
    Identity identities[COMMON];
    // For each warp and bucket, how many rows it has, and then where the next of them goes.
    u32 places[WARPS][BUCKETS];
    u16 starts[BUCKETS];
    u8 bucket_of[WARPS * TILE];
    u16 sorted[WARPS * TILE];
    ScanState<u32> scan;

    static DEVICE u32 first_place(u32 hash) { return hash / (0x100000000ull / COMMON); }

    DEVICE void offer(const Identity& identity) {
        const u32 hash = hash_of(identity);
#pragma unroll 1
        for (u32 probe = 0; probe < MAX_PROBES; probe++) {
            const u32 at = (first_place(hash) + probe) % COMMON, held = atomicCAS(hashes + at, 0u, hash);
            if (held == 0) identities[at] = identity;
            if (held == 0 || held == hash) return;
        }
    }

    DEVICE u32 find(const Identity& identity) const {
        const u32 hash = hash_of(identity);
        u32 at = first_place(hash), held = hashes[at];
#pragma unroll 1
        for (u32 probe = 1; held != hash && held && probe < MAX_PROBES; probe++) held = hashes[at = (at + 1) % COMMON];
        u32 difference = held ^ hash;
#pragma unroll
        for (u32 word = 0; word < sizeof(Identity) / 4; word++) difference |= identities[at].words[word] ^ identity.words[word];
        return difference ? UNCOMMON : at;
    }

    // The whole warp calls it. Returns the place of this thread's row, and moves the warp's places on.
    DEVICE u32 take_place(u32 bucket) {
        const u32 lane = threadIdx.x % WARP, alike = __match_any_sync(ALL_LANES, bucket);
        u32& next = places[threadIdx.x / WARP][bucket];
        const u32 place = next + __popc(alike & ((1u << lane) - 1));
        __syncwarp();
        if (alike >> lane == 1) next = place + 1;
        __syncwarp();
        return place;
    }

    DEVICE Row row_at(u32 place) const { return {cursors[sorted[place] / TILE], sorted[place] % TILE}; }
};

DEVICE void sort_rows(const QueryArgs& args, GroupState& state, const WarpTile& tile, bool& needs_cpu) {
    const u32 own = threadIdx.x, lane = own % WARP;
    u8* buckets = state.bucket_of + own / WARP * TILE;
#pragma unroll 2
    for (u32 first = tile.start / WARP * WARP; first < tile.end; first += WARP) {
        // Without a branch between them, the filter's columns and the keys' are fetched together.
        const Row row = {state.cursors[own / WARP], lesser(Greatest()(first + lane, tile.start), tile.end - 1)};
        bool of_filter = false, of_keys = false;
        const bool is_within = row.in_tile == first + lane, is_kept = passes(args, row, of_filter) && is_within;
        const u32 found = state.find(Identity(args, row, of_keys));
        needs_cpu |= (is_within && of_filter) || (is_kept && of_keys);
        atomicAdd(&state.places[own / WARP][buckets[first + lane] = is_kept ? found : DROPPED], 1u);
    }
    __syncthreads();

    u32 rows = 0;
    for (u32 warp = 0; own < BUCKETS && warp < WARPS; warp++) rows += state.places[warp][own];
    u32 next = block_scan(state.scan, rows, Plus()).before;
    if (own < BUCKETS) state.starts[own] = next;
    for (u32 warp = 0; own < BUCKETS && warp < WARPS; warp++) {
        const u32 count = state.places[warp][own];
        state.places[warp][own] = next;
        next += count;
    }
    __syncthreads();
    for (u32 row = tile.start / WARP * WARP + lane; row - lane < tile.end; row += WARP) {
        state.sorted[state.take_place(buckets[row])] = own / WARP * TILE + row;
    }
}

// Each warp takes an equal share of the sorted rows.
DEVICE void add_runs(const QueryArgs& args, const GroupState& state, bool& needs_cpu) {
    const u32 lane = threadIdx.x % WARP, share = (state.starts[DROPPED] + THREADS - 1) / THREADS * WARP;
    const u32 end = lesser<u32>((threadIdx.x / WARP + 1) * share, state.starts[DROPPED]);
    for (u32 first = threadIdx.x / WARP * share; first < end;) {
        const u32 bucket = state.bucket_of[state.sorted[first]];
        const u32 run_end = lesser<u32>(bucket == UNCOMMON ? first + WARP : state.starts[bucket + 1], end);
        Aggregates aggregates;
#pragma unroll 2
        for (u32 at = first + lane; at < run_end; at += WARP) aggregates.add(args, state.row_at(at), needs_cpu);
#pragma unroll 1
        for (u32 distance = bucket == UNCOMMON ? 0 : WARP / 2; distance > 0; distance /= 2) {
            aggregates.each([&](auto& own) { own.add(shuffled(own.value, lane ^ distance), shuffled(own.count, lane ^ distance)); });
        }
        if (bucket == UNCOMMON ? first + lane < run_end : lane == 0) {
            Partial* partial = find_group(args, Keys(args, state.row_at(first + lane), needs_cpu));
            if (partial) aggregates.each([&](auto& accumulator) { accumulator.add_to(*partial++, needs_cpu); });
        }
        first = run_end;
    }
}

CROWDED_KERNEL(group_tiles, QueryArgs, Aggregates::COUNT > 8 ? 2 : Aggregates::COUNT > 5 ? 3 : 4) {
    SHARED GroupState state;
    Cursor* own = state.cursors[threadIdx.x / WARP];
    bool needs_cpu = false;
    for (u32 stride = blockIdx.x; stride < args.tiles.count; stride += gridDim.x) {
        if (already_failed(args.status)) return;
        if (threadIdx.x < COMMON) state.hashes[threadIdx.x] = 0;
        for (u32 bucket = threadIdx.x % WARP; bucket < BUCKETS; bucket += WARP) state.places[threadIdx.x / WARP][bucket] = 0;
        const WarpTile tile(args.tiles, stride, own, PLANES);
        __syncthreads();
        // The sample ignores the filter, which may leave too few rows to show what is common. An odd step between its
        // rows keeps it from falling in with a pattern of theirs.
#pragma unroll 1
        for (u32 sample = threadIdx.x % WARP; sample < SAMPLES_PER_WARP && tile.start < tile.end; sample += WARP) {
            bool unused = false;
            state.offer(Identity(args, {own, tile.start + sample * 17 % (tile.end - tile.start)}, unused));
        }
        __syncthreads();
        sort_rows(args, state, tile, needs_cpu);
        __syncthreads();
        add_runs(args, state, needs_cpu);
    }
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
