// DEFLATE (RFC 1951). An element is a literal byte or a copy, and may start at any bit.
//
// That is too many starts to try them all, as Snappy does. But a walk from a wrong start soon falls into step with
// the real elements. So each thread walks its segment of the window from a guess, and walks again whenever the thread
// before it ends somewhere else. Each round settles at least one more thread, and a few rounds usually settle all.

namespace gzip {

using namespace lz77;

constexpr u32 SEGMENT_BITS = 8 * SEGMENT;
// An element may reach into the next segment, so none starts in the last.
constexpr u32 WINDOW_BITS = SEGMENT_BITS * (THREADS - 1);
// Over a stream, on average. Text takes about 5, and one that took all 256 would be decoded by one thread.
constexpr u32 ROUNDS_PER_WINDOW = 128;
constexpr u32 END_OF_BLOCK = 256;

struct InflateState {
    State copies;
    Code<288, 10> lengths;
    Code<32, 8> distances;
    u8 code_lengths[288 + 32];
    u32 window_bytes;
    bool block_ended;
};

struct Element {
    u32 bits;
    // 0 for the end of the block, and BROKEN for bits that mean nothing.
    u32 length;
    // 0 for a literal.
    u32 distance;
    u32 literal;
};

DEVICE u32 peek(const InflateState& state, u32 bit) { return __funnelshift_r(state.copies.input[bit / 32], state.copies.input[bit / 32 + 1], bit); }

DEVICE u32 take(const InflateState& state, u32& bit, u32 count) {
    bit += count;
    return peek(state, bit - count) & ((1 << count) - 1);
}

DEVICE Element parse(const InflateState& state, u32 at) {
    const u32 head = peek(state, at);
    const Decoded first = state.lengths.decode(head);
    if (first.symbol <= END_OF_BLOCK) return {first.bits, first.bits ? first.symbol < END_OF_BLOCK : BROKEN, 0, first.symbol};
    const u32 step = first.symbol - 257, length_bits = step < 8 || step == 28 ? 0 : step / 4 - 1;
    const u32 length = 3 + (step < 8 ? step : step == 28 ? 255 : (4 + step % 4) << length_bits) + (head >> first.bits & ((1 << length_bits) - 1));
    const u32 tail = peek(state, at + first.bits + length_bits);
    const Decoded second = state.distances.decode(tail);
    const u32 distance_bits = second.symbol < 4 ? 0 : second.symbol / 2 - 1;
    const u32 distance = 1 + (second.symbol < 4 ? second.symbol : (2 + second.symbol % 2) << distance_bits) + (tail >> second.bits & ((1 << distance_bits) - 1));
    const bool is_known = step <= 28 && second.bits && second.symbol < 30;
    return {first.bits + length_bits + second.bits + distance_bits, is_known ? length : BROKEN, distance, 0};
}

// One thread reads the lengths of both codes. Returns the bit after them, or BROKEN.
DEVICE u32 read_code_lengths(InflateState& state, u32 bit, u32 count) {
    for (u32 at = 0; at < count;) {
        const Decoded next = state.distances.decode(peek(state, bit));
        bit += next.bits;
        if (next.symbol == 16 && at == 0) return BROKEN;
        const u32 length = next.symbol < 16 ? next.symbol : next.symbol == 16 ? state.code_lengths[at - 1] : 0;
        u32 run = next.symbol < 16 ? 1 : next.symbol < 18 ? 3 + take(state, bit, next.symbol - 14) : 11 + take(state, bit, 7);
        if (run > count - at) return BROKEN;
        while (run--) state.code_lengths[at++] = length;
    }
    return state.code_lengths[END_OF_BLOCK] ? bit : BROKEN;
}

// Builds a block's two codes, and moves past what describes them.
DEVICE bool read_codes(InflateState& state, u32& bit, bool is_fixed) {
    u32 lengths = 288, distances = 32;
    if (is_fixed) {
        for (u32 at = threadIdx.x; at < 288 + 32; at += THREADS) state.code_lengths[at] = at < 144 ? 8 : at < 256 ? 9 : at < 280 ? 7 : at < 288 ? 8 : 5;
    } else {
        lengths = 257 + take(state, bit, 5);
        distances = 1 + take(state, bit, 5);
        // The lengths are in a code of their own, which states its symbols as 16, 17, 18, 0, 8, 7, 9, 6, 10 and so on.
        const u32 stated = 4 + take(state, bit, 4), at = threadIdx.x;
        const u32 symbol = at < 3 ? 16 + at : at == 3 ? 0 : at % 2 ? 9 - at / 2 : 6 + at / 2;
        if (at < 19) state.code_lengths[symbol] = at < stated ? peek(state, bit + 3 * at) & 7 : 0;
        __syncthreads();
        if (lengths > 286 || distances > 30 || !state.distances.build(state.code_lengths, 19, false)) return false;
        if (threadIdx.x == 0) state.copies.consumed = read_code_lengths(state, bit + 3 * stated, lengths + distances);
        __syncthreads();
        if ((bit = state.copies.consumed) == BROKEN) return false;
    }
    __syncthreads();
    return state.lengths.build(state.code_lengths, lengths, true) && state.distances.build(state.code_lengths + lengths, distances, true);
}

// A thread's elements. `reach` is how much output must precede them for their copies to have a source.
struct Walk {
    u32 exit, size, reach;
    bool ended, broken;

    DEVICE Walk(const InflateState& state, u32 entry, u32 end) : exit(entry), size(0), reach(0), ended(false), broken(false) {
        while (exit < end && !ended) {
            const Element element = parse(state, exit);
            exit += element.bits;
            broken = element.length == BROKEN;
            ended = broken || element.length == 0;
            if (element.distance > size) reach = Greatest()(reach, element.distance - size);
            if (!ended) size += element.length;
        }
    }
};

// One stream, of which `written` of the `room` bytes of output are done. Its input is under 2^29 bytes.
struct Inflater {
    InflateState& state;
    const u8* input;
    u32 input_bytes;
    // A literal is not a byte of the input, so it is copied from this list of all 256.
    const u8* all_bytes;
    u8* output;
    u32 room, written, bit;
    u32 rounds_left = 4 * THREADS;

    // Returns how many bits the window has, from the start of the byte that `bit` is in.
    DEVICE u32 load() {
        __syncthreads();
        load_window(state.copies, input + bit / 8, input_bytes - bit / 8);
        return 8 * (input_bytes - bit / 8);
    }

    DEVICE bool stored_block() {
        const u32 start = (bit + 7) / 8 + 4;
        if (start > input_bytes) return false;
        const u32 header = load_u32(input + start - 4), bytes = header & 0xffff;
        if (bytes != ~header >> 16 || bytes > input_bytes - start || bytes > room - written) return false;
        copy_literal(output + written, input + start, bytes);
        written += bytes;
        bit = 8 * (start + bytes);
        return true;
    }

    // Decodes as much of a block as the next window holds.
    DEVICE bool next_window() {
        const u32 left = load(), loaded = lesser(left, WINDOW_BITS), start = threadIdx.x * SEGMENT_BITS;
        if (left == 0) return false;
        const u32 end = lesser(start + SEGMENT_BITS, loaded);
        u32 entry = threadIdx.x ? start : bit % 8;
        Walk walk(state, entry, end);
        rounds_left += ROUNDS_PER_WINDOW;
        for (bool moved = true; moved;) {
            if (rounds_left-- == 0) return false;
            state.copies.entries[threadIdx.x] = walk.ended ? end : walk.exit;
            __syncthreads();
            const u32 told = threadIdx.x && start < loaded ? state.copies.entries[threadIdx.x - 1] : entry;
            moved = __syncthreads_or(told != entry);
            if (told != entry) walk = Walk(state, entry = told, end);
        }

        // No window yields 2^23 bytes, so the bits above count the threads that met an end.
        const u32 before = block_scan(state.copies.scan, walk.size | (u32)walk.ended << 23, Plus()).before;
        const bool is_within = before >> 23 == 0 && start < loaded;
        if (is_within && (walk.ended || end == loaded)) {
            state.copies.consumed = walk.exit;
            state.window_bytes = before + walk.size;
            state.block_ended = walk.ended;
        }
        u32 place = written + before;
        if (__syncthreads_or(is_within && (walk.broken || walk.exit > left || walk.reach > place || before + walk.size > room - written))) return false;

        const u32 stop = is_within ? place + walk.size : 0;
        write_window(state.copies, all_bytes, output, written, written + state.window_bytes, [&](u32 chunk_start, u32 count) {
            while (place < lesser(stop, chunk_start + count)) {
                const Element element = parse(state, entry);
                const u32 source = element.distance ? place - element.distance : IN_INPUT | element.literal;
                mark_sources(state.copies, source, place, element.length, chunk_start, count);
                if (place + element.length > chunk_start + count) break;
                place += element.length;
                entry += element.bits;
            }
        });
        bit = bit / 8 * 8 + state.copies.consumed;
        return true;
    }

    // Each block uses up one of `blocks_left`.
    DEVICE bool run(u32& blocks_left) {
        for (bool is_last = false; !is_last;) {
            const u32 left = load(), first = bit / 8 * 8;
            u32 at = bit % 8;
            is_last = take(state, at, 1);
            const u32 kind = take(state, at, 2);
            if (blocks_left-- == 0 || kind == 3 || (kind && !read_codes(state, at, kind == 1)) || at > left) return false;
            bit = first + at;
            do {
                if (!(kind ? next_window() : stored_block())) return false;
            } while (kind && !state.block_ended);
        }
        __syncthreads();
        return true;
    }
};

}  // namespace gzip
