// What all the codecs share, of which ZSTD and gzip use only the third step. One block decompresses a stream.
//
// A stream is a chain of elements, made of literals and copies of earlier output, and only the element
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

namespace lz77 {

// An odd number of words to a thread, which spreads a warp over all banks.
constexpr u32 SEGMENT = 20;
constexpr u32 WINDOW = SEGMENT * THREADS;
constexpr u32 REGION = SEGMENT * WARP;
constexpr u32 STRIP = 16 * WARP;
constexpr u32 CHUNK = STRIP * WARPS;
// Loads that a thread has in flight at once.
constexpr u32 TOGETHER = 8;
constexpr u32 NO_ENTRY = 0xffff;

// A source is a position in the output or, with this bit, in the input. Both are under 2^31 - 1.
constexpr u32 IN_INPUT = 0x80000000u;
constexpr u32 NO_SOURCE = 0xffffffffu;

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

// Given `state.exits`, returns where the first element of this thread's segment starts, or NO_ENTRY.
DEVICE u32 follow_exits(State& state, u32 loaded) {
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
    const u32 lead = lesser(-(u32)(u64)output & 3, bytes), words = (bytes - lead) / 4;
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

DEVICE void write_chunk(const State& state, const u8* input, u8* output, u32 chunk_start, u32 count) {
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
            const u8* base = own[step] >= IN_INPUT ? input - IN_INPUT : output;
            if (first + step * THREADS < count) own[step] = base[own[step]];
        }
        u8* target = output + chunk_start + first;
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            if (first + step * THREADS < count) target[step * THREADS] = own[step];
        }
    }
}

// Gives a source to what lies in the chunk of a literal or copy that goes to `place`, and ends after `chunk_start`.
DEVICE void mark_sources(State& state, u32 source, u32 place, u32 length, u32 chunk_start, u32 count) {
    const u32 stop = lesser(place + length - chunk_start, count);
    for (u32 byte = place < chunk_start ? 0 : place - chunk_start; byte < stop; byte = (byte | (WARP - 1)) + 1) {
        state.sources[byte] = source + (chunk_start + byte - place);
    }
}

DEVICE void clear_sources(State& state) {
    for (u32 byte = threadIdx.x; byte < CHUNK; byte += THREADS) state.sources[byte] = NO_SOURCE;
    __syncthreads();
}

// Writes a chunk whose sources are marked, once a barrier has followed the marking.
DEVICE void follow_sources(State& state, const u8* input, u8* output, u32 chunk_start, u32 count) {
    resolve_strip(state, chunk_start, count);
    __syncthreads();
    write_chunk(state, input, output, chunk_start, count);
    __syncthreads();
}

// Builds the output from `written` to `end`. `mark(chunk_start, count)` marks the sources of this thread's elements.
template <class Mark> DEVICE void write_window(State& state, const u8* input, u8* output, u32& written, u32 end, Mark mark) {
    while (written < end) {
        const u32 count = lesser(end - written, CHUNK);
        clear_sources(state);
        mark(written, count);
        __syncthreads();
        follow_sources(state, input, output, written, count);
        written += count;
    }
}

}  // namespace lz77
