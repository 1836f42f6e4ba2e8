// DELTA_BYTE_ARRAY: how many bytes each value shares with the one before, and then the rest of each, its suffix, as
// in DELTA_LENGTH_BYTE_ARRAY. The values are spelt out in `task.scratch`, which `size_delta_prefix` gives a size for.
//
// Picture the values one below the other. A warp goes down a band of WARP columns, and each thread holds its column's
// byte until a suffix replaces it. To start part of the way down, it looks up for the latest suffix in each column.

struct DeltaPrefixValues {
    struct State {
        Offsets suffixes, values;
        DeltaStream<u32>::Table table;
        ScanState<u64> scan;

        DEVICE u32 prefix(u32 at) const { return values.length(at) - suffixes.length(at); }
    };

    DeltaStream<u32>& prefixes;
    LengthsAndBytes& suffixes;
    u32 end, last_length;

    DEVICE void open(const PageTask& task, const u8* data, u32 bytes) {
        if (threadIdx.x >= WARP) return;
        const u32 passed = prefixes.open_and_pass(data, bytes, task.level_count);
        suffixes.open(data + passed, bytes - passed, task.level_count);
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) { return skip_by_tiles(*this, task, state, count); }

    DEVICE u32 next(const PageTask& task, State& state, u32 count) {
        u32 lengths[PER_THREAD];
        if (!suffixes.lengths.read(state.table, count, lengths)) return Fault::BadDeltas;
        if (!suffixes.take(state.suffixes, state.scan, lengths)) return Fault::ShortValues;
        if (!prefixes.read(state.table, count, lengths)) return Fault::BadDeltas;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) {
            // The clamp keeps the sum from wrapping, and is still longer than any value.
            lengths[step] = lesser(lengths[step], 0x80000000u) + state.suffixes.length(threadIdx.x * PER_THREAD + step);
        }
        end = state.values.fill(state.scan, lengths, end, task.scratch_bytes);
        bool bad = end == BROKEN;
#pragma unroll 1
        for (u32 at = threadIdx.x; at < count; at += THREADS) bad |= state.prefix(at) > (at ? state.values.length(at - 1) : last_length);
        if (__syncthreads_or(bad)) return Fault::BadPrefix;

        spell_out(task.scratch, state, count);
        last_length = state.values.length(count - 1);
        __syncthreads();
        return 0;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        const u32 length = state.values.length(at);
        if (task.layout.source_bytes && length != task.layout.source_bytes) return Fault::BadFixedLength;
        return convert_bytes(task.layout, task.scratch + state.values.starts[at], length, target);
    }

private:
    // A team of warps takes some groups of WARP values, and its members take turns with the bands.
    DEVICE void spell_out(u8* text, const State& state, u32 count) const {
        const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, mean = (end - state.values.starts[0]) / count;
        u32 team = 1;
        while (team < WARPS && 2 * team * WARP <= mean) team *= 2;
        const u32 groups = ((count - 1) / WARP * team) / WARPS + 1, first = warp / team * groups * WARP;
        if (first >= count) return;

        // The groups with a value that reaches the band. A value that follows one that does not has no prefix there.
        u32 reaching = 0xffffffffu >> (32 - groups) << first / WARP;
        const u8* source = suffixes.data;
        for (u32 band = warp % team * WARP; reaching; band += team * WARP) {
            const u32 column = band + lane;
            u8 byte = inherited(text, state, first, band);
            for (u32 rest = reaching; rest; rest &= rest - 1) {
                const u32 group = __ffs(rest) - 1;
                u32 values = __ballot_sync(ALL_LANES, state.values.length(group * WARP + lane) > band);
                if (!values) reaching &= ~(1u << group);
                for (; values; values &= values - 1) {
                    const u32 at = group * WARP + __ffs(values) - 1, start = state.values.starts[at];
                    const u32 length = state.values.length(at), from_end = length - column;
                    if (column >= length) continue;
                    if (from_end <= state.suffixes.length(at)) byte = source[state.suffixes.starts[at + 1] - from_end];
                    text[start + column] = byte;
                }
            }
        }
    }

    // This thread's byte of a band of a value's prefix.
    DEVICE u8 inherited(const u8* text, const State& state, u32 value, u32 band) const {
        const u32 lane = threadIdx.x % WARP, column = band + lane;
        const u8* source = nullptr;
        u32 missing = lesser(state.prefix(value), band + WARP);
        for (u32 above = value; above > 0 && missing > band; above -= WARP) {
            const u32 own = state.prefix(above - WARP + lane);
            while (const u32 shorter = __ballot_sync(ALL_LANES, own < missing && missing > band)) {
                const u32 at = above - 1 - __clz(shorter), prefix = state.prefix(at);
                if (column >= prefix && column < missing) source = suffixes.data + (state.suffixes.starts[at] + column - prefix);
                missing = prefix;
            }
        }
        if (column < missing) source = text + (state.values.starts[0] - last_length + column);
        return source ? *source : 0;
    }
};

CROWDED_KERNEL(decode_delta_prefix, DecodeArgs, 4) {
    SHARED PageState<DeltaPrefixValues> state;
    SHARED DeltaStream<u32> prefixes;
    SHARED LengthsAndBytes suffixes;
    decode_page(args, state, DeltaPrefixValues{prefixes, suffixes, 0, 0});
}

// Writes the sum of each page's prefixes to its `values`, as a `u64`.
CROWDED_KERNEL(size_delta_prefix, DecodeArgs, 6) {
    SHARED DeltaStream<u32> prefixes;
    SHARED DeltaStream<u32>::Table table;
    SHARED ScanState<u64> scan;
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x];
    PageParts page;
    if (!page.split(task)) return report(args.status, task.tag, Fault::BadLevels);
    if (threadIdx.x < WARP) prefixes.open(page.data, page.bytes, task.level_count);
    __syncthreads();
    u32 left = prefixes.cursor.values_left(), own[PER_THREAD];
    __syncthreads();
    u64 sum = 0;
    bool bad = false;
    for (; left > 0 && prefixes.read(table, lesser(left, TILE), own); left -= lesser(left, TILE)) {
        for (const u32 prefix : own) sum += prefix, bad |= prefix > task.data_bytes;
    }
    if (left > 0) return report(args.status, task.tag, Fault::BadDeltas);
    sum = block_scan(scan, sum, Plus()).total;
    // No value is longer than all the suffixes together.
    if (bad) report(args.status, task.tag, Fault::BadPrefix);
    if (threadIdx.x == 0) *(u64*)task.values = sum;
}
