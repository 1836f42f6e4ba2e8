// A join's index. Each key has a position: its distance from the least key where they lie close together, and otherwise
// the top of its hash. A bit for each position turns most keys without a partner away, from little memory.
//
//   position ──▶ bits ──▶ heads ──▶ row ──next──▶ row ──next──▶ 0
//
// Rows are counted from 1. With hashes, sixteen positions share a chain, and keys must be compared.

constexpr u32 POSITIONS_PER_CHAIN = 16;

// The first row of a chain, or 0. `word` is the key if it is one integer, and `hash` is called only if it is needed.
template <class Hash> DEVICE u32 first_in_chain(const JoinIndex& index, u64 word, Hash hash) {
    const u64 position = index.span ? word - index.least : finish_hash(hash()) >> index.shift;
    if ((index.span && position >= index.span) || !(__ldg(index.bits + position / 32) >> position % 32 & 1)) return 0;
    return __ldg(index.heads + (index.span ? position : position / POSITIONS_PER_CHAIN));
}

DEVICE u32 next_in_chain(const JoinIndex& index, u32 row) { return index.next ? __ldg(index.next + row - 1) : 0; }
