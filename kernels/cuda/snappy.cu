// Snappy's raw format, one block to a stream.
//
// A stream is a chain of elements, each a literal or a copy of earlier output, and only the element
// before tells where the next one starts. The block takes the input a window at a time:
//
// 1. Each thread works out, for every byte of its segment, where the chain would leave the segment if an
//    element started there. One thread then hops from segment to segment, which finds the real starts.
// 2. A scan of the segments' output sizes gives each element its place.
// 3. The window's output is built a chunk at a time. Every byte gets a source, and sources within the
//    chunk are followed by pointer jumping until each names the input or output that is already written.

namespace snappy {

// Both are an odd number of words to a thread, which spreads a warp over all banks.
constexpr u32 SEGMENT = 20;
constexpr u32 STRETCH = 17;
constexpr u32 WINDOW = SEGMENT * THREADS;
constexpr u32 CHUNK = STRETCH * THREADS;
constexpr u32 LONGEST_TAG = 5;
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

DEVICE Element parse(const u8* at) {
    const u32 tag = at[0], upper = tag >> 2;
    const u32 next = at[1] | at[2] << 8 | at[3] << 16 | (u32)at[4] << 24;
    switch (tag & 3) {
    case 0: {
        if (upper < 60) return {1, upper + 1, 0, true};
        // The clamp keeps sums from wrapping, and is still longer than any input.
        const u32 length = lesser(next & (0xffffffffu >> 8 * (63 - upper)), 0x7fffffffu);
        return {upper - 58, length + 1, 0, true};
    }
    case 1: return {2, 4 + (upper & 7), (tag >> 5) << 8 | (next & 0xff), false};
    case 2: return {3, upper + 1, next & 0xffff, false};
    default: return {5, upper + 1, next, false};
    }
}

struct State {
    u8 input[WINDOW + LONGEST_TAG];
    u16 entries[THREADS];
    union {
        u16 exits[WINDOW];
        u32 sources[CHUNK];
    };
    ScanState<u32> scan;
    u32 consumed;
};

// Returns where the first element of this thread's segment starts, or NO_ENTRY.
DEVICE u32 find_entry(State& state, u32 loaded) {
    const u32 first = threadIdx.x * SEGMENT, end = lesser(first + SEGMENT, loaded);
    for (u32 at = end; at-- > first;) {
        const u32 next = at + parse(state.input + at).input_bytes();
        state.exits[at] = next < end ? state.exits[next] : lesser(next, WINDOW);
    }
    state.entries[threadIdx.x] = NO_ENTRY;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (u32 at = 0; at < loaded; at = state.exits[at]) state.entries[at / SEGMENT] = at;
    }
    __syncthreads();
    return state.entries[threadIdx.x];
}

// Turns the sources of elements' first bytes into sources for all `count` bytes, then follows them.
DEVICE void resolve(State& state, u32 chunk_start, u32 count) {
    const u32 first = threadIdx.x * STRETCH;
    u32 own[STRETCH], head = 0;
#pragma unroll
    for (u32 step = 0; step < STRETCH; step++) {
        own[step] = state.sources[first + step];
        if (own[step] != NO_SOURCE) head = first + step;
    }
    head = block_scan(state.scan, head, Greatest()).before;
    u32 source = state.sources[head] + (first - head);
#pragma unroll
    for (u32 step = 0; step < STRETCH; step++) {
        if (own[step] != NO_SOURCE) source = own[step];
        own[step] = first + step < count ? source++ : IN_INPUT;
    }
    // A copy's source lies before it, so every round halves the longest chain.
    bool moved = true;
    while (__syncthreads_or(moved)) {
#pragma unroll
        for (u32 step = 0; step < STRETCH; step++) state.sources[first + step] = own[step];
        __syncthreads();
        moved = false;
#pragma unroll
        for (u32 step = 0; step < STRETCH; step++) {
            if (own[step] < IN_INPUT && own[step] >= chunk_start) {
                own[step] = state.sources[own[step] - chunk_start];
                moved = true;
            }
        }
    }
}

// Returns the size of the stream's preamble, or 0 unless it states the expected length.
DEVICE u32 check_preamble(const SnappyTask& task) {
    u64 length = 0;
    for (u32 at = 0; at < lesser(task.input_bytes, 5u); at++) {
        length |= (u64)(task.input[at] & 0x7f) << 7 * at;
        if (task.input[at] < 0x80) return length == task.output_bytes ? at + 1 : 0;
    }
    return 0;
}

DEVICE bool decompress(State& state, const SnappyTask& task) {
    u32 read = check_preamble(task), written = 0;
    if (read == 0) return false;
    while (read < task.input_bytes) {
        const u32 left = task.input_bytes - read, loaded = lesser(left, WINDOW);
        for (u32 at = threadIdx.x; at < loaded + LONGEST_TAG; at += THREADS) {
            state.input[at] = at < left ? task.input[read + at] : 0;
        }
        __syncthreads();
        const u32 entry = find_entry(state, loaded);
        const u32 end = lesser((threadIdx.x + 1) * SEGMENT, loaded);

        // `reach` is how much output must precede this segment for its copies to have a source.
        u32 size = 0, reach = 0, at = entry;
        bool bad = false;
        while (at < end) {
            const Element element = parse(state.input + at);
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
                const Element element = parse(state.input + at);
                const u32 source =
                    element.literal ? IN_INPUT | (read + at + element.tag_bytes) : place - element.distance;
                const u32 done = place < written ? written - place : 0;
                state.sources[place + done - written] = source + done;
                if (place + element.length > written + count) break;
                place += element.length;
                at += element.input_bytes();
            }
            __syncthreads();
            resolve(state, written, count);

            // All loads come first, so that they overlap: the compiler cannot tell that no store feeds one.
            u8 bytes[STRETCH];
#pragma unroll
            for (u32 step = 0; step < STRETCH; step++) {
                const u32 byte = step * THREADS + threadIdx.x, source = state.sources[byte];
                const u8* from = source >= IN_INPUT ? task.input + (source - IN_INPUT) : task.output + source;
                bytes[step] = byte < count ? *from : 0;
            }
#pragma unroll
            for (u32 step = 0; step < STRETCH; step++) {
                const u32 byte = step * THREADS + threadIdx.x;
                if (byte < count) task.output[written + byte] = bytes[step];
            }
            written += count;
            __syncthreads();
        }
        read += state.consumed;
    }
    return written == task.output_bytes;
}

}  // namespace snappy

KERNEL(decompress_snappy, SnappyArgs) {
    SHARED snappy::State state;
    const SnappyTask task = args.tasks[blockIdx.x];
    if (!snappy::decompress(state, task)) report(args.status, task.tag, Fault::BadSnappy);
}
