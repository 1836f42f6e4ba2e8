// The part of decoding a page that every encoding shares: one block goes through its share of the page a tile of
// rows at a time, reads their levels, and stores the wanted rows where they belong. In a nested column each level
// counts as a row, and `levels.cu` and `entries.cu` have made a mask of those that the leaf has an element for.
//
// An encoding is a type with these members, of which all but the last are called by the whole block:
//   State                         its shared memory, which lasts from `next` to `store`
//   open(task, data, bytes)       the values' bytes, which may be none if every row is null
//   skip(task, state, count)      moves on by any number of values and returns a fault, or 0
//   next(task, state, count)      the same for up to a tile of values
//   store(task, state, at, to)    stores one of those and returns a fault, or 0

struct PageParts {
    HybridStream repetitions, definitions;
    const u8* data;
    u32 bytes;

    // False if the levels do not fit the page.
    DEVICE bool split(const PageTask& task) {
        data = task.data;
        bytes = task.data_bytes;
        return open(task, repetitions, task.levels, task.repetition_bytes, task.max_repetition) &&
               open(task, definitions, task.levels + task.repetition_bytes, task.definition_bytes, task.max_definition);
    }

private:
    DEVICE bool open(const PageTask& task, HybridStream& stream, const u8* levels, u32 length, u32 max) {
        if (max > 0 && !task.levels) {
            if (bytes < 4 || (length = load_u32(data)) > bytes - 4) return false;
            levels = data + 4;
            data += 4 + length;
            bytes -= 4 + length;
        }
        stream.open(levels, length, 32 - __clz(max));
        return true;
    }
};

// What all threads read, and only one changes, lies in shared memory, where it takes no registers.
template <class Values> struct PageState {
    PageTask task;
    PageParts page;
    union {
        HybridState levels;
        typename Values::State values;
    };
    u32 present[TILE / WARP];
    u32 start, end;  // The rows that the spans reach over.
    u32 shift;       // From a row of the first span to its candidate.
};

constexpr u32 UNWANTED = 0xffffffffu;

// Where a row of the page goes in the output, or UNWANTED.
DEVICE u32 destination(const PageTask& task, u32 row) {
    u32 index = 0;
    for (u32 end = task.span_count; end - index > 1;) {
        const u32 middle = (index + end) / 2;
        if (task.spans[middle].start <= row) index = middle; else end = middle;
    }
    const Span span = task.spans[index];
    if (row < span.start || row >= span.end) return UNWANTED;
    const u32 candidate = span.target + (row - span.start);
    if (!task.mask) return candidate;
    return task.mask[candidate / 32] >> candidate % 32 & 1 ? rank(task.mask, task.ranks, candidate) : UNWANTED;
}

// Reads `rows` levels into `present`, unless all are present. Returns how many are, or BROKEN.
DEVICE u32 read_levels(HybridState& state, u32* present, HybridStream& levels, u32 max, u32 rows) {
    if (!levels.read(state, rows)) return BROKEN;
    u32 seen = 0;
    for (u32 row = threadIdx.x; row < rows; row += THREADS) seen |= max - state.values[row];
    if (!__syncthreads_or(seen)) return rows;
    for (u32 row = threadIdx.x; row < TILE; row += THREADS) {
        const u32 word = __ballot_sync(ALL_LANES, row < rows && state.values[row] == max);
        if (row % WARP == 0) present[row / WARP] = word;
    }
    if (__syncthreads_or((i32)seen < 0)) return BROKEN;
    u32 count = 0;
    for (u32 word = 0; word < TILE / WARP; word++) count += __popc(present[word]);
    return count;
}

// For an encoding in which each value depends on those before it.
template <class Values> DEVICE u32 skip_by_tiles(Values& values, const PageTask& task, typename Values::State& state, u32 count) {
    for (u32 done = 0; done < count; done += TILE) {
        if (const u32 fault = values.next(task, state, lesser(count - done, TILE))) return fault;
        __syncthreads();
    }
    return 0;
}

// For a tile whose rows are all wanted, and none null.
template <class Values> DEVICE void store_all(const PageState<Values>& state, const Values& values, u32 first, u32 rows, u64* status) {
    const PageTask& task = state.task;
    const u32 place = first + state.shift, bytes = task.layout.target_bytes;
    if (u8* valid = task.valid) {
#pragma unroll 1
        for (u32 row = threadIdx.x; row < rows; row += THREADS) valid[place + row] = true;
    }
    u8* target = task.values + (u64)place * bytes;
#pragma unroll 1
    for (u32 row = threadIdx.x; row < rows; row += THREADS) {
        if (const u32 fault = values.store(task, state.values, row, target + (u64)row * bytes)) report(status, task.tag, fault);
    }
}

// For any tile, of whose rows `count` are not null.
template <class Values>
DEVICE void store_wanted(const PageState<Values>& state, const Values& values, u32 first, u32 rows, u32 count, u64* status) {
    const PageTask& task = state.task;
    u32 word = 0, before = 0;
#pragma unroll 1
    for (u32 row = threadIdx.x; row < rows; row += THREADS) {
        const u32 place = destination(task, first + row);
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
        else if (const u32 fault = values.store(task, state.values, at, target)) report(status, task.tag, fault);
    }
}

template <class Values> DEVICE u32 decode_rows(PageState<Values>& state, Values& values, u64* status) {
    const PageTask& task = state.task;
    PageParts& page = state.page;
    if (__syncthreads_or(threadIdx.x == 0 && !page.split(task))) return Fault::BadLevels;
    if (threadIdx.x == 0) {
        state.start = task.spans[0].start;
        state.end = task.spans[task.span_count - 1].end;
        state.shift = task.spans[0].target - state.start;
    }
    values.open(task, page.data, page.bytes);
    __syncthreads();

    const u32 &start = state.start, &end = state.end, &max = task.max_definition;
    const u32 skipped = max ? page.definitions.count_equal(state.levels, start, max) : start;
    if (skipped == BROKEN) return Fault::BadLevels;
    if (const u32 fault = skipped ? values.skip(task, state.values, skipped) : 0) return fault;

    for (u32 first = start; first < end; first += TILE) {
        const u32 rows = lesser(end - first, TILE);
        const u32 count = max ? read_levels(state.levels, state.present, page.definitions, max, rows) : rows;
        if (count == BROKEN) return Fault::BadLevels;
        if (const u32 fault = count ? values.next(task, state.values, count) : 0) return fault;

        if (count == rows && task.span_count == 1 && !task.mask) store_all(state, values, first, rows, status);
        else store_wanted(state, values, first, rows, count, status);
        __syncthreads();
    }
    return 0;
}

template <class Values> DEVICE void decode_page(const DecodeArgs& args, PageState<Values>& state, Values values) {
    share(state.task, args.tasks[blockIdx.x]);
    if (already_failed(args.status)) return;
    if (const u32 fault = decode_rows(state, values, args.status)) report(args.status, state.task.tag, fault);
}
