// Decodes a block's literals from one or four Huffman streams, as a job of `entropy.cu`.

namespace zstd {

struct LiteralJob {
    static constexpr u32 MAX_BITS = 11;
    // Literals of each stream.
    static constexpr u32 ROUND = 192;
    // A round's bits, and the 64 that the walker reads at once, from any bit of the top word.
    static constexpr u32 WINDOW_WORDS = (ROUND * MAX_BITS + 64) / 32 + 1;
    static constexpr u32 WALKERS = 4;

    // Its odd number of words spreads the walkers over the banks.
    struct Stream {
        u32 window[WINDOW_WORDS + 1];
        u32 literals[ROUND / 4];
        u32 position, count, padding;
    };

    struct Shared {
        // By the next bits of a stream: a literal, and in the low byte the length of its code.
        u16 codes[1 << MAX_BITS];
        union {
            Stream streams[WALKERS];
            struct {
                u8 weights[256];
                Entry table[64];
                TableScratch scratch;
            } tree;
        };
    };

    const Block* block;
    // Each thread holds the one of its lane's remainder by four.
    Backward stream;
    u32 window_position, done;

    // Returns how many weights the tree states, or BROKEN.
    static DEVICE u32 read_weights(Shared& shared, Bytes tree) {
        const u32 lane = threadIdx.x % WARP, first = *tree.data;
        Bytes rest = tree.after(1);
        if (first >= 128) {
            for (u32 at = lane; at < first - 127; at += WARP) shared.tree.weights[at] = rest.data[at / 2] >> (at % 2 ? 0 : 4) & 15;
            return first - 127;
        }
        Distribution counts;
        Backward stream;
        if (!counts.read(WEIGHTS, rest) || !stream.open(rest)) return BROKEN;
        build_table(WEIGHTS, counts, shared.tree.table, shared.tree.scratch);
        // Two states take turns. Once one of them runs out of bits, the other has the last weight.
        u32 state = stream.read(counts.log), other = stream.read(counts.log);
        if (stream.position < stream.start) return BROKEN;
        for (u32 count = 0; count < 255; count++) {
            const Entry entry = shared.tree.table[state];
            if (lane == 0) shared.tree.weights[count] = entry.symbol();
            if (stream.position < stream.start) return count + 1;
            state = other;
            other = entry.next_state(stream.read(entry.state_bits()));
        }
        return BROKEN;
    }

    static DEVICE bool build_codes(Shared& shared, Bytes tree) {
        const u32 lane = threadIdx.x % WARP, count = read_weights(shared, tree);
        if (count == BROKEN) return false;
        __syncwarp();
        u32 total = 0, lightest = 0;
        for (u32 at = lane; at < count; at += WARP) {
            total += 1 << shared.tree.weights[at] >> 1;
            lightest += shared.tree.weights[at] == 1;
        }
        total = __shfl_sync(ALL_LANES, warp_scan(total, Plus()), WARP - 1);
        if (total - 1 >= (1 << MAX_BITS) - 1 || !__any_sync(ALL_LANES, lightest)) return false;
        // The last literal has the weight that makes the sum a power of two.
        const u32 bits = top_bit(total) + 1, missing = (1 << bits) - total;
        if (missing & (missing - 1)) return false;
        if (lane == 0) shared.tree.weights[count] = top_bit(missing) + 1;
        __syncwarp();
        for (u32 length = bits, filled = 0; length > 0; length--) {
            for (u32 first = 0, span = 1 << (MAX_BITS - length); first <= count; first += WARP) {
                u32 alike = __ballot_sync(ALL_LANES, first + lane <= count && shared.tree.weights[first + lane] == bits + 1 - length);
                for (; alike; alike &= alike - 1, filled += span) {
                    for (u32 at = lane; at < span; at += WARP) shared.codes[filled + at] = (first + __ffs(alike) - 1) << 8 | length;
                }
            }
        }
        __syncwarp();
        return true;
    }

    // Of each stream but the last, which has the rest.
    DEVICE u32 share() const { return block->stream_count == 1 ? block->literal_count : (block->literal_count + 3) / 4; }

    DEVICE u32 literals_of(u32 at) const { return lesser(share(), block->literal_count - lesser(at * share(), block->literal_count)); }

    DEVICE bool open(Shared& shared, const Block* opened) {
        *this = {opened};
        Bytes own = block->streams;
        bool fits = true;
        if (block->stream_count == 4) {
            u32 start = 6, end = 6;
            for (u32 at = 0; at <= threadIdx.x % WALKERS; at++) {
                start = end;
                end = at < 3 ? start + (own.peek(16 * at) & 0xffff) : own.count;
            }
            fits = start <= end && end <= own.count;
            own = {own.data + start, end - start};
        }
        return !__any_sync(ALL_LANES, !fits || !stream.open(own)) && build_codes(shared, block->tree);
    }

    DEVICE void prepare(Shared& shared) {
#pragma unroll
        for (u32 at = 0; at < WALKERS; at++) {
            const u32 position = shuffled(stream, at).load_window<WINDOW_WORDS>(shared.streams[at].window);
            if (at == threadIdx.x % WALKERS) window_position = position;
        }
        if (const u32 lane = threadIdx.x % WARP; lane < WALKERS) {
            shared.streams[lane].position = window_position;
            shared.streams[lane].count = lesser(literals_of(lane) - lesser(done, literals_of(lane)), ROUND);
        }
    }

    static DEVICE void walk(Shared& shared, u32 walker) {
        Stream& own = shared.streams[walker];
        u32 position = own.position;
        for (u32 at = 0, count = own.count; at < count; at += 4) {
            u32 high = bits_at(own.window, position - 32), low = bits_at(own.window, position - 64), literals = 0;
#pragma unroll
            for (u32 step = 0; step < 4; step++) {
                const u32 code = shared.codes[high >> (32 - MAX_BITS)];
                high = __funnelshift_l(low, high, code);
                low <<= code & 31;
                if (at + step < count) position -= code & 0xff;
                literals |= code >> 8 << 8 * step;
            }
            own.literals[at / 4] = literals;
        }
        own.position = position;
    }

    DEVICE Progress collect(const Shared& shared) {
        for (u32 at = 0; at < WALKERS; at++) {
            u8* target = block->literals + at * share() + done;
            for (u32 byte = threadIdx.x % WARP; byte < shared.streams[at].count; byte += WARP) target[byte] = ((const u8*)shared.streams[at].literals)[byte];
        }
        const u32 own = threadIdx.x % WALKERS;
        stream.position -= window_position - shared.streams[own].position;
        if ((done += ROUND) < share()) return Progress::Going;
        return __any_sync(ALL_LANES, own < block->stream_count && stream.position != stream.start) ? Progress::Failed : Progress::Done;
    }
};

}  // namespace zstd
