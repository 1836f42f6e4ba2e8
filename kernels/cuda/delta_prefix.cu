// DELTA_BYTE_ARRAY: how many bytes each value shares with the one before, and then the rest of each, its suffix, as
// in DELTA_LENGTH_BYTE_ARRAY. The values are spelt out in `task.scratch`, which `size_delta_prefix` gives a size for.
//
// No value waits for the one before it. Each of its bytes lies in the suffix of the latest value, itself included,
// whose prefix ends at or before that byte.

struct DeltaPrefixValues {
    struct State {
        u32 prefixes[TILE], suffix_ends[TILE], ends[TILE];
        u32 shortest[TILE / WARP];  // Of each WARP prefixes.
        DeltaStream<u32>::Table table;
        ScanState<u64> scan;
    };

    DeltaStream<u32>& prefixes;
    LengthsAndBytes& suffixes;
    u32 suffix_start, suffix_end, start, end;
    u32 last_length;

    DEVICE void open(const PageTask& task, const u8* data, u32 bytes) {
        if (threadIdx.x > 0) return;
        prefixes.open_and_pass(data, bytes, task.level_count);
        suffixes.open(data, bytes, task.level_count);
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) { return skip_by_tiles(*this, task, state, count); }

    DEVICE u32 next(const PageTask& task, State& state, u32 count) {
        u32 shared[PER_THREAD], lengths[PER_THREAD];
        if (!prefixes.read(state.table, count, shared) || !suffixes.lengths.read(state.table, count, lengths)) {
            return Fault::BadDeltas;
        }
        suffix_start = suffix_end;
        suffix_end = lengths_to_ends(state.scan, lengths, suffix_start, suffixes.bytes, state.suffix_ends);
        if (suffix_end == BROKEN) return Fault::ShortValues;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) {
            // The clamp keeps the sum from wrapping, and is still longer than any value.
            lengths[step] += state.prefixes[threadIdx.x * PER_THREAD + step] = lesser(shared[step], 0x80000000u);
        }
        start = end;
        end = lengths_to_ends(state.scan, lengths, start, task.scratch_bytes, state.ends);
        bool bad = end == BROKEN;
        for (u32 at = threadIdx.x; at < count; at += THREADS) bad |= state.prefixes[at] > (at ? length_of(state, at - 1) : last_length);
        if (threadIdx.x < TILE / WARP) {
            u32 least = BROKEN;
            for (u32 at = 0; at < WARP; at++) least = lesser(least, state.prefixes[threadIdx.x * WARP + (at + threadIdx.x) % WARP]);
            state.shortest[threadIdx.x] = least;
        }
        if (__syncthreads_or(bad)) return Fault::BadPrefix;

        // The longer the values are, the more threads copy each.
        u32 team = 1;
        while (team < THREADS && 8 * team < (end - start) / count) team *= 2;
        for (u32 at = threadIdx.x / team; at < count; at += THREADS / team) spell_out(task.scratch, state, at, team);
        last_length = length_of(state, count - 1);
        __syncthreads();
        return 0;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        const u32 length = length_of(state, at);
        if (task.layout.source_bytes && length != task.layout.source_bytes) return Fault::BadFixedLength;
        return convert_bytes(task.layout, task.scratch + (state.ends[at] - length), length, target);
    }

private:
    DEVICE u32 length_of(const State& state, u32 at) const { return state.ends[at] - (at ? state.ends[at - 1] : start); }

    static DEVICE void copy(u8* __restrict__ target, const u8* __restrict__ source, u32 bytes, u32 team) {
#pragma unroll 4
        for (u32 at = threadIdx.x & (team - 1); at < bytes; at += team) target[at] = source[at];
    }

    DEVICE void spell_out(u8* text, const State& state, u32 value, u32 team) const {
        u32 missing = length_of(state, value);
        u8* target = text + (state.ends[value] - missing);
        for (i32 at = value; missing > 0; at--) {
            while (at >= 0 && at % WARP == WARP - 1 && state.shortest[at / WARP] >= missing) at -= WARP;
            const u32 prefix = at < 0 ? 0 : state.prefixes[at];
            if (prefix >= missing) continue;
            const u8* source = at < 0 ? text + (start - last_length) : suffixes.data + (at ? state.suffix_ends[at - 1] : suffix_start);
            copy(target + prefix, source, missing - prefix, team);
            missing = prefix;
        }
    }
};

CROWDED_KERNEL(decode_delta_prefix, DecodeArgs, 2) {
    SHARED PageState<DeltaPrefixValues> state;
    SHARED DeltaStream<u32> prefixes;
    SHARED LengthsAndBytes suffixes;
    decode_page(args, state, DeltaPrefixValues{prefixes, suffixes, 0, 0, 0, 0, 0});
}

// Writes the sum of each page's prefixes to its `values`, as a `u64`.
KERNEL(size_delta_prefix, DecodeArgs) {
    SHARED DeltaStream<u32> prefixes;
    SHARED DeltaStream<u32>::Table table;
    SHARED ScanState<u64> scan;
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x];
    PageParts page;
    if (!page.split(task)) return report(args.status, task.tag, Fault::BadLevels);
    if (threadIdx.x == 0) prefixes.open(page.data, page.bytes, task.level_count);
    __syncthreads();
    u32 left = prefixes.cursor.left + prefixes.cursor.run_left, own[PER_THREAD];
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
