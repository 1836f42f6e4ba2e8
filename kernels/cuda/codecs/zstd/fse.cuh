// Finite state entropy: its tables, which one warp builds, and the streams that are read from their end.

namespace zstd {

// All of a warp's threads hold the same one.
struct Backward {
    const u32* words;
    // In bits from `words`: where the stream starts, and the end of what is still unread. Damage can take that below 0.
    i32 start, position;

    DEVICE bool open(Bytes stream) {
        if (stream.count == 0 || stream.data[stream.count - 1] == 0) return false;
        words = (const u32*)((u64)stream.data & ~3ull);
        start = 8 * ((u64)stream.data & 3);
        position = start + 8 * (stream.count - 1) + top_bit(stream.data[stream.count - 1]);
        return true;
    }

    DEVICE u32 read(u32 count) {
        position -= count;
        return count && position >= start ? load_bits((const u8*)words, position, count) : 0;
    }

    // Copies the next words to shared memory. Returns `position` as it is within them.
    template <u32 WORDS> DEVICE u32 load_window(u32* window) const {
        const i32 first = ((position - 1) >> 5) + 1 - (i32)WORDS;
#pragma unroll
        for (u32 step = 0; step < (WORDS + WARP - 1) / WARP; step++) {
            const i32 at = step * WARP + threadIdx.x % WARP;
            if (at < (i32)WORDS) window[at] = first + at >= 0 ? words[first + at] : 0;
        }
        return position - 32 * first;
    }
};

// The 32 bits from this one on. The window has a spare word.
DEVICE u32 bits_at(const u32* window, u32 bit) { return __funnelshift_r(window[bit / 32], window[bit / 32 + 1], bit); }

// A symbol of a length stands for a least value, to which some further bits are added.
DEVICE u32 extra_bits(u32 alphabet, u32 symbol) {
    if (alphabet == LITERAL_LENGTHS) return symbol < 16 ? 0 : symbol < 25 ? 0x433221111ull >> 4 * (symbol - 16) & 15 : symbol - 19;
    if (alphabet == MATCH_LENGTHS) return symbol < 32 ? 0 : symbol < 43 ? 0x54433221111ull >> 4 * (symbol - 32) & 15 : symbol - 36;
    return alphabet == OFFSETS ? symbol : 0;
}

// The low fields of three entries can be added at once, and a shift takes its distance from the lowest five bits.
struct Entry {
    u32 bits;

    static DEVICE Entry of(u32 alphabet, u32 symbol, u32 state_bits, u32 base) {
        return {base << 23 | symbol << 12 | (state_bits + extra_bits(alphabet, symbol)) << 5 | state_bits};
    }

    DEVICE u32 state_bits() const { return bits & 31; }
    // Those, and the symbol's extra bits.
    DEVICE u32 all_bits() const { return bits >> 5 & 127; }
    DEVICE u32 symbol() const { return bits >> 12 & 63; }
    DEVICE u32 next_state(u32 stream) const { return (bits >> 23) + low_bits(stream, bits); }
};

// How many of a table's 2^log states each symbol has, where -1 is one state at the table's end. A thread holds the
// counts of two symbols: its lane's, and the one 32 above.
struct Distribution {
    u32 log;
    i32 low, high;

    static DEVICE Distribution predefined(u32 alphabet) {
        const auto count = [&](u32 symbol) -> i32 {
            if (alphabet == LITERAL_LENGTHS) {
                if (symbol >= 32) return symbol < 36 ? -1 : 0;
                return symbol == 0 ? 4 : symbol == 1 || symbol == 25 ? 3 : symbol < 13 || (symbol >= 16 && symbol < 27) ? 2 : 1;
            }
            if (alphabet == OFFSETS) return symbol >= 29 ? 0 : symbol >= 24 ? -1 : symbol >= 6 && symbol < 9 ? 2 : 1;
            return symbol >= 53 ? 0 : symbol >= 46 ? -1 : symbol == 0 || symbol >= 9 ? 1 : symbol < 3 ? 5 - (i32)symbol : 2;
        };
        return {alphabet == OFFSETS ? 5u : 6u, count(threadIdx.x % WARP), count(threadIdx.x % WARP + WARP)};
    }

    static DEVICE u32 symbols(u32 alphabet) { return alphabet == LITERAL_LENGTHS ? 36 : alphabet == OFFSETS ? 32 : alphabet == MATCH_LENGTHS ? 53 : 12; }

    // Reads a description, and moves past it.
    DEVICE bool read(u32 alphabet, Bytes& rest) {
        *this = {5 + (rest.peek(0) & 15), 0, 0};
        if (log > (alphabet == WEIGHTS ? 6u : alphabet == OFFSETS ? 8u : 9u)) return false;
        u32 bit = 4;
        for (u32 symbol = 0, left = 1 << log; left > 0; symbol++) {
            if (symbol >= symbols(alphabet)) return false;
            // Of the values from 0 to `left + 1`, the smallest take a bit less than the others.
            const u32 width = top_bit(left + 1), shorter = (2 << width) - (left + 2), next = rest.peek(bit);
            u32 value = low_bits(next, width);
            bit += width + (value >= shorter);
            if (value >= shorter && next >> width & 1) value += (1 << width) - shorter;
            if (symbol == threadIdx.x % WARP) low = value - 1;
            if (symbol == threadIdx.x % WARP + WARP) high = value - 1;
            left -= value ? value - 1 : 1;
            for (u32 zeros = value == 1 ? 3 : 0; zeros == 3 && symbol < 64; bit += 2) symbol += zeros = rest.peek(bit) & 3;
        }
        if (bit > 8 * rest.count) return false;
        rest = rest.after((bit + 7) / 8);
        return true;
    }
};

struct TableScratch {
    u16 ends[2 * WARP];
    u16 next[2 * WARP];
};

DEVICE void build_table(u32 alphabet, Distribution counts, Entry* table, TableScratch& scratch) {
    const u32 lane = threadIdx.x % WARP, below = (1u << lane) - 1, size = 1 << counts.log;
    u32 spread_end = size, total = 0;
    __syncwarp();
    for (u32 symbol = lane; symbol < 2 * WARP; symbol += WARP) {
        const i32 count = symbol < WARP ? counts.low : counts.high;
        const u32 rare = __ballot_sync(ALL_LANES, count < 0);
        if (count < 0) table[spread_end - 1 - __popc(rare & below)].bits = symbol;
        spread_end -= __popc(rare);
        const u32 end = total + warp_scan(count < 0 ? 0u : (u32)count, Plus());
        scratch.ends[symbol] = end;
        scratch.next[symbol] = count < 0 ? 1 : count;
        total = __shfl_sync(ALL_LANES, end, WARP - 1);
    }
    __syncwarp();
    // The symbols take states in turn, in strides round the table.
    for (u32 turn = lane, taken = 0; turn < size; turn += WARP) {
        const u32 state = turn * (size / 2 + size / 8 + 3) & (size - 1), takers = __ballot_sync(ALL_LANES, state < spread_end);
        u32 symbol = 0;
        for (u32 step = WARP; step > 0; step /= 2) symbol += scratch.ends[symbol + step - 1] <= taken + __popc(takers & below) ? step : 0;
        if (state < spread_end) table[state].bits = symbol;
        taken += __popc(takers);
    }
    __syncwarp();
    for (u32 state = lane; state < size; state += WARP) {
        const u32 symbol = table[state].bits, alike = __match_any_sync(ALL_LANES, symbol);
        const u32 number = scratch.next[symbol] + __popc(alike & below), state_bits = counts.log - top_bit(number);
        table[state] = Entry::of(alphabet, symbol, state_bits, (number << state_bits) - size);
        __syncwarp();
        if (alike >> lane == 1) scratch.next[symbol] = number + 1;
        __syncwarp();
    }
}

// How far a round has brought a block.
enum class Progress { Going, Done, Failed };

}  // namespace zstd
