// The part of decoding a flat column's page that every encoding shares: one block goes through the page a
// tile of rows at a time, reads their levels, and stores the wanted rows where they belong.
//
// An encoding is a type with these members, of which the first two are called by the whole block:
//   open(task, data, bytes)       the values' bytes, which may be none if every row is null
//   next(task, state, count)      moves on by `count` values and returns a fault, or 0
//   store(task, state, at, to)    stores one of those and returns a fault, or 0

struct PageState {
    HybridState hybrid;
    u32 present[TILE / WARP];
};

constexpr u32 UNWANTED = 0xffffffffu;

// Where a row of the page goes in the output, or UNWANTED.
DEVICE u32 destination(const DecodeArgs& args, const PageTask& task, u32 row) {
    u32 index = 0;
    for (u32 end = task.span_count; end - index > 1;) {
        const u32 middle = (index + end) / 2;
        if (task.spans[middle].start <= row) index = middle; else end = middle;
    }
    const Span span = task.spans[index];
    if (row < span.start || row >= span.end) return UNWANTED;
    const u32 candidate = span.target + (row - span.start);
    if (!args.mask) return candidate;
    return args.mask[candidate / 32] >> candidate % 32 & 1 ? rank(args.mask, args.ranks, candidate) : UNWANTED;
}

// Reads `rows` levels into `state.present`, unless all are present. Returns how many are, or UNWANTED.
DEVICE u32 read_levels(PageState& state, HybridStream& levels, u32 rows) {
    if (!levels.read(state.hybrid, rows)) return UNWANTED;
    u32 seen = 0;
    for (u32 row = threadIdx.x; row < rows; row += THREADS) seen |= state.hybrid.values[row] ^ 1;
    if (!__syncthreads_or(seen)) return rows;
    for (u32 row = threadIdx.x; row < TILE; row += THREADS) {
        const u32 word = __ballot_sync(ALL_LANES, row < rows && state.hybrid.values[row]);
        if (row % WARP == 0) state.present[row / WARP] = word;
    }
    if (__syncthreads_or(seen > 1)) return UNWANTED;
    u32 count = 0;
    for (u32 word = 0; word < TILE / WARP; word++) count += __popc(state.present[word]);
    return count;
}

template <class Values> DEVICE u32 decode_rows(const DecodeArgs& args, const PageTask& task, PageState& state) {
    const u8* data = task.data;
    u32 bytes = task.data_bytes;
    HybridStream levels;
    levels.open(task.levels, task.level_bytes, 1);
    if (task.level_place == Levels::Prefixed) {
        if (bytes < 4 || load_u32(data) > bytes - 4) return Fault::BadLevels;
        levels.open(data + 4, load_u32(data), 1);
        data += 4 + levels.bytes;
        bytes -= 4 + levels.bytes;
    }
    Values values;
    values.open(task, data, bytes);

    const u32 end = task.spans[task.span_count - 1].end;
    for (u32 first = 0; first < end; first += TILE) {
        const u32 rows = lesser(end - first, TILE);
        const u32 count = task.level_place == Levels::Absent ? rows : read_levels(state, levels, rows);
        if (count == UNWANTED) return Fault::BadLevels;
        if (const u32 fault = count ? values.next(task, state.hybrid, count) : 0) return fault;

        u32 word = 0, before = 0;
        for (u32 row = threadIdx.x; row < rows; row += THREADS) {
            const u32 place = destination(args, task, first + row);
            if (place == UNWANTED) continue;
            u32 at = row;
            bool present = true;
            if (count < rows) {
                while (word < row / WARP) before += __popc(state.present[word++]);
                const u32 bit = 1u << row % WARP;
                present = state.present[word] & bit;
                at = before + __popc(state.present[word] & (bit - 1));
            }
            u8* target = task.values + (u64)place * task.layout.target_bytes;
            if (task.valid) task.valid[place] = present;
            if (!present) clear_element(target, task.layout.target_bytes);
            else if (const u32 fault = values.store(task, state.hybrid, at, target)) report(args.status, task.tag, fault);
        }
        __syncthreads();
    }
    return 0;
}

template <class Values> DEVICE void decode_page(const DecodeArgs& args, PageState& state) {
    if (already_failed(args.status)) return;
    const PageTask task = args.tasks[blockIdx.x];
    if (const u32 fault = decode_rows<Values>(args, task, state)) report(args.status, task.tag, fault);
}
