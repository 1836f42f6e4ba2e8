// Snappy's raw format, one block to a stream.
//
// A stream is a chain of elements, each a literal or a copy of earlier output, and only the element
// before tells where the next one starts. The block takes the input a window at a time:
//
// 1. Each thread works out, for every byte of its segment, where the chain would leave the segment if an
//    element started there. Each warp does the same for the first bytes of its region. One thread then hops
//    from region to region, and one in each warp from segment to segment, which finds the real starts.
// 2. A scan of the segments' output sizes gives each element its place.
// 3. The window's output is built a chunk at a time. Every byte gets a source, and sources within the chunk
//    are followed until each names the input or output that is already written. Each warp first shortens the
//    chains in its strip of the chunk, so that what is left of one has at most a link in each strip.
//
// A long literal, which is what data that does not compress becomes, is simply copied.

namespace snappy {

// An odd number of words to a thread, which spreads a warp over all banks.
constexpr u32 SEGMENT = 20;
constexpr u32 WINDOW = SEGMENT * THREADS;
constexpr u32 REGION = SEGMENT * WARP;
constexpr u32 STRIP = 16 * WARP;
constexpr u32 CHUNK = STRIP * WARPS;
// Loads that a thread has in flight at once.
constexpr u32 TOGETHER = 8;
constexpr u32 LONG_LITERAL = 1024;
constexpr u32 NO_ENTRY = 0xffff;

// A source is a position in the output or, with this bit, in the input. Both are under 2^31 - 1.
constexpr u32 IN_INPUT = 0x80000000u;
constexpr u32 NO_SOURCE = 0xffffffffu;

struct Element {
    u32 tag_bytes;
    u32 length;
    u32 distance;
    bool literal;

    DEVICE u32 input_bytes() const { return tag_bytes + (literal ? length : 0); }
};

struct State {
    u32 input[WINDOW / 4 + 1];  // The last element's tag may reach 4 bytes past the window.
    u16 entries[THREADS];
    u16 region_exits[THREADS];
    u16 region_entries[WARPS];
    union {
        u16 exits[WINDOW];
        u32 sources[CHUNK];
    };
    ScanState<u32> scan;
    u32 consumed;
};

DEVICE Element parse(const State& state, u32 at) {
    const u64 bytes = ((u64)state.input[at / 4 + 1] << 32 | state.input[at / 4]) >> at % 4 * 8;
    const u32 tag = (u32)bytes & 0xff, kind = tag & 3, upper = tag >> 2, next = (u32)(bytes >> 8);
    if (kind == 0 && upper >= 60) {
        // The clamp keeps sums from wrapping, and is still longer than any input.
        return {upper - 58, lesser(next & (0xffffffffu >> 8 * (63 - upper)), 0x7fffffffu) + 1, 0, true};
    }
    const u32 distance = kind == 1 ? (tag >> 5) << 8 | (next & 0xff) : kind == 2 ? next & 0xffff : next;
    return {0x5321u >> 4 * kind & 0xf, kind == 1 ? 4 + (upper & 7) : upper + 1, kind ? distance : 0, kind == 0};
}

// Bytes past the end of the input become zeros.
DEVICE void load_window(State& state, const u8* input, u32 left) {
    u32 words[SEGMENT / 4 + 1];
#pragma unroll
    for (u32 step = 0; step <= SEGMENT / 4; step++) {
        const u32 at = 4 * (step * THREADS + threadIdx.x);
        words[step] = at < lesser(left, WINDOW + 4) ? load_bits(input + at, 0, 8 * lesser(left - at, 4u)) : 0;
    }
#pragma unroll
    for (u32 step = 0; step <= SEGMENT / 4; step++) {
        if (step < SEGMENT / 4 || threadIdx.x == 0) state.input[step * THREADS + threadIdx.x] = words[step];
    }
    __syncthreads();
}

// Returns where the first element of this thread's segment starts, or NO_ENTRY.
DEVICE u32 find_entry(State& state, u32 loaded) {
    const u32 first = threadIdx.x * SEGMENT;
#pragma unroll
    for (u32 step = SEGMENT; step-- > 0;) {
        const u32 tag = state.input[threadIdx.x * (SEGMENT / 4) + step / 4] >> step % 4 * 8 & 0xff;
        u32 bytes = tag & 3 ? 0x5321u >> 4 * (tag & 3) & 0xf : (tag >> 2) + 2;
        if ((tag & 0xf3) == 0xf0) bytes = lesser(parse(state, first + step).input_bytes(), WINDOW);
        state.exits[first + step] = step + bytes < SEGMENT ? state.exits[first + step + bytes] : first + step + bytes;
    }
    state.entries[threadIdx.x] = NO_ENTRY;
    if (threadIdx.x < WARPS) state.region_entries[threadIdx.x] = NO_ENTRY;
    __syncthreads();

    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, end = lesser((warp + 1) * REGION, loaded);
    u32 at = warp * REGION + lane;
    while (at < end) at = state.exits[at];
    state.region_exits[threadIdx.x] = at;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (u32 at = 0, last = WARPS; at < loaded;) {
            const u32 region = at / REGION, offset = at % REGION;
            if (region != last) state.region_entries[last = region] = at;
            at = offset < WARP ? state.region_exits[region * WARP + offset] : state.exits[at];
        }
    }
    __syncthreads();
    if (lane == 0) {
        for (at = state.region_entries[warp]; at < end; at = state.exits[at]) state.entries[at / SEGMENT] = at;
    }
    __syncthreads();
    return state.entries[threadIdx.x];
}

DEVICE void copy_literal(u8* output, const u8* input, u32 bytes) {
    const u32 lead = -(u32)(u64)output & 3, words = (bytes - lead) / 4;
    for (u32 first = threadIdx.x; first < words; first += TOGETHER * THREADS) {
        u32 loaded[TOGETHER];
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            const u32 word = first + step * THREADS;
            loaded[step] = word < words ? load_u32(input + lead + 4 * word) : 0;
        }
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            if (const u32 word = first + step * THREADS; word < words) ((u32*)(output + lead))[word] = loaded[step];
        }
    }
    if (const u32 at = threadIdx.x < lead ? threadIdx.x : threadIdx.x + 4 * words; at < bytes) output[at] = input[at];
}

// Takes the warp's strip a row of WARP bytes at a time. Each row's first byte has a source, and so has each
// element's. It leaves every byte with a source outside the strip.
DEVICE void resolve_strip(State& state, u32 chunk_start, u32 count) {
    const u32 lane = threadIdx.x % WARP, first = threadIdx.x / WARP * STRIP;
    for (u32 row = first; row < lesser(first + STRIP, count); row += WARP) {
        u32 source = state.sources[row + lane];
        const u32 head = 31 - __clz(__ballot_sync(ALL_LANES, source != NO_SOURCE) & ALL_LANES >> (31 - lane));
        source = __shfl_sync(ALL_LANES, source, head) + (lane - head);
        if (row + lane >= count) source = NO_SOURCE;
        // A copy's source lies before it, so every round halves the longest chain.
        while (__any_sync(ALL_LANES, source - chunk_start - row < lane)) {
            source = __shfl_sync(ALL_LANES, source, lesser(source - chunk_start - row, lane));
        }
        if (source - chunk_start - first < row - first) source = state.sources[source - chunk_start];
        state.sources[row + lane] = source;
        __syncwarp();
    }
}

DEVICE void write_chunk(const State& state, const CompressedPage& task, u32 chunk_start, u32 count) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += TOGETHER * THREADS) {
        u32 own[TOGETHER];
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) own[step] = state.sources[first + step * THREADS];
        for (bool moved = true; moved;) {
            moved = false;
#pragma unroll
            for (u32 step = 0; step < TOGETHER; step++) {
                if (const u32 at = own[step] - chunk_start; at < count) own[step] = state.sources[at], moved = true;
            }
        }
        // All loads come first, so that they overlap: the compiler cannot tell that no store feeds one.
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            const u8* base = own[step] >= IN_INPUT ? task.input - IN_INPUT : task.output;
            if (first + step * THREADS < count) own[step] = base[own[step]];
        }
        u8* output = task.output + chunk_start + first;
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            if (first + step * THREADS < count) output[step * THREADS] = own[step];
        }
    }
}

// Returns the size of the stream's preamble, or 0 unless it states the expected length.
DEVICE u32 check_preamble(const CompressedPage& task) {
    u64 length = 0;
    for (u32 at = 0; at < lesser(task.input_bytes, 5u); at++) {
        length |= (u64)(task.input[at] & 0x7f) << 7 * at;
        if (task.input[at] < 0x80) return length == task.output_bytes ? at + 1 : 0;
    }
    return 0;
}

DEVICE bool decompress(State& state, const CompressedPage& task) {
    u32 read = check_preamble(task), written = 0;
    if (read == 0) return false;
    while (read < task.input_bytes) {
        const u32 left = task.input_bytes - read, loaded = lesser(left, WINDOW);
        load_window(state, task.input + read, left);
        if (const Element first = parse(state, 0); first.literal && first.length >= LONG_LITERAL) {
            if (first.input_bytes() > left || first.length > task.output_bytes - written) return false;
            copy_literal(task.output + written, task.input + read + first.tag_bytes, first.length);
            read += first.input_bytes();
            written += first.length;
            __syncthreads();
            continue;
        }
        const u32 entry = find_entry(state, loaded);
        u32 end = lesser((threadIdx.x + 1) * SEGMENT, loaded);

        // `reach` is how much output must precede this segment for its copies to have a source.
        u32 size = 0, reach = 0, at = entry;
        bool bad = false;
        while (at < end) {
            const Element element = parse(state, at);
            if (element.length >= LONG_LITERAL && at + element.input_bytes() >= loaded) {
                // It will be the next window's first.
                state.consumed = end = at;
                break;
            }
            at += element.input_bytes();
            bad |= at > left || (!element.literal && element.distance == 0);
            if (element.distance > size) reach = Greatest()(reach, element.distance - size);
            size += element.length;
        }
        if (entry != NO_ENTRY && at >= loaded) state.consumed = at;
        const Scanned<u32> sizes = block_scan(state.scan, size, Plus());
        u32 place = written + sizes.before;
        if (__syncthreads_or(bad || reach > place || sizes.total > task.output_bytes - written)) return false;

        at = entry;
        for (const u32 window_end = written + sizes.total; written < window_end;) {
            const u32 count = lesser(window_end - written, CHUNK);
            for (u32 byte = threadIdx.x; byte < CHUNK; byte += THREADS) state.sources[byte] = NO_SOURCE;
            __syncthreads();
            while (at < end && place < written + count) {
                const Element element = parse(state, at);
                const u32 source =
                    element.literal ? IN_INPUT | (read + at + element.tag_bytes) : place - element.distance;
                const u32 stop = lesser(place + element.length - written, count);
                for (u32 byte = place < written ? 0 : place - written; byte < stop; byte = (byte | (WARP - 1)) + 1) {
                    state.sources[byte] = source + (written + byte - place);
                }
                if (place + element.length > written + count) break;
                place += element.length;
                at += element.input_bytes();
            }
            __syncthreads();
            resolve_strip(state, written, count);
            __syncthreads();
            write_chunk(state, task, written, count);
            written += count;
            __syncthreads();
        }
        read += state.consumed;
    }
    return written == task.output_bytes;
}

}  // namespace snappy

CROWDED_KERNEL(decompress_snappy, SnappyArgs, 6) {
    SHARED snappy::State state;
    const CompressedPage task = args.tasks[blockIdx.x];
    if (!snappy::decompress(state, task)) report(args.status, task.tag, Fault::BadSnappy);
}
