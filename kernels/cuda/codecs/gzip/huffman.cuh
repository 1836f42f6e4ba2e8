// DEFLATE's Huffman codes, which are given by the length of each symbol's code.

namespace gzip {

constexpr u32 MAX_CODE_BITS = 15;

// A length of 0 means that no code matches.
struct Decoded { u32 symbol, bits; };

template <u32 SYMBOLS, u32 QUICK_BITS> struct Code {
    // By the next bits of the stream, for the codes that are no longer.
    u16 quick[1 << QUICK_BITS];
    // The symbols in the order of their codes.
    u16 sorted[SYMBOLS];
    // For each length: how many codes have it, what they all lie below when padded to the longest, and what leads
    // from one of them to its place in `sorted`.
    u16 counts[MAX_CODE_BITS + 1], limits[MAX_CODE_BITS + 1], shifts[MAX_CODE_BITS + 1];

    DEVICE Decoded search(u32 stream, u32 shortest, u32 longest) const {
        const u32 padded = __brev(stream) >> (32 - MAX_CODE_BITS);
        for (u32 bits = shortest; bits <= longest; bits++) {
            if (padded < limits[bits]) return {sorted[(u16)((padded >> (MAX_CODE_BITS - bits)) + shifts[bits])], bits};
        }
        return {0, 0};
    }

    DEVICE Decoded decode(u32 stream) const {
        const u32 entry = quick[stream & ((1 << QUICK_BITS) - 1)];
        return entry ? Decoded{entry >> 4, entry & 15} : search(stream, QUICK_BITS + 1, MAX_CODE_BITS);
    }

    // The whole block calls it. The codes must use up all bit patterns, but for a lone code of one bit, or none, where
    // `may_be_sparse`.
    DEVICE bool build(const u8* lengths, u32 symbols, bool may_be_sparse) {
        const u32 own = threadIdx.x;
        if (own <= MAX_CODE_BITS) {
            u32 count = 0;
            for (u32 symbol = 0; symbol < symbols; symbol++) count += lengths[symbol] == own;
            counts[own] = count;
        }
        __syncthreads();
        u32 limit = 0, before = 0;
        for (u32 bits = 1; bits <= MAX_CODE_BITS; bits++) {
            const u32 first = limit >> (MAX_CODE_BITS - bits);
            limit += counts[bits] << (MAX_CODE_BITS - bits);
            if (bits == own) {
                limits[bits] = limit;
                shifts[bits] = before - first;
            }
            if (bits < own) before += counts[bits];
        }
        if (own - 1 < MAX_CODE_BITS) {
            for (u32 symbol = 0; symbol < symbols; symbol++) {
                if (lengths[symbol] == own) sorted[before++] = symbol;
            }
        }
        const bool is_sparse = counts[1] <= 1 && counts[0] + counts[1] == symbols;
        __syncthreads();
        if (limit != 1 << MAX_CODE_BITS && !(may_be_sparse && is_sparse)) return false;
        for (u32 stream = own; stream < 1 << QUICK_BITS; stream += THREADS) {
            const Decoded found = search(stream, 1, QUICK_BITS);
            quick[stream] = found.symbol << 4 | found.bits;
        }
        __syncthreads();
        return true;
    }
};

}  // namespace gzip
