// ZSTD (RFC 8878), in three passes:
//
// 1. `frames.cu` reads the headers of each page, and lists its blocks.
// 2. `entropy.cu` decodes the literals and the sequences of all blocks side by side, into scratch memory.
// 3. `output.cu` goes through a page's blocks in order, and builds its bytes.
//
// Whatever a pass cannot accept, damaged or merely unusual, is left to the host. This header has what they share.

namespace zstd {

constexpr u32 MAX_BLOCK_BYTES = 128 << 10;

struct Bytes {
    const u8* data;
    u32 count;

    DEVICE Bytes after(u32 bytes) const { return {data + bytes, count - bytes}; }

    // Up to 32 bits from this one on, with zeros past the end.
    DEVICE u32 peek(u32 bit) const { return bit / 8 < count ? load_bits(data, bit, (u32)lesser(8ull * count - bit, 32ull)) : 0; }
};

enum Alphabet : u32 { LITERAL_LENGTHS, OFFSETS, MATCH_LENGTHS, ALPHABETS, WEIGHTS = ALPHABETS };

// How a block describes the table of one alphabet.
enum Mode : u32 { PREDEFINED, ONE_SYMBOL, DESCRIBED, REPEATED };

DEVICE u32 mode_of(u32 modes, u32 alphabet) { return modes >> (6 - 2 * alphabet) & 3; }

// A sequence may name one of the last three offsets, which at the start of a block are those that the block before
// left. So that blocks need not wait for each other, an offset with this bit stands for one of those three, less a
// small number. Subtracting from such an offset works as it does for a plain one.
constexpr u32 INHERITED = 1u << 29;

struct History {
    u32 first, second, third;

    static DEVICE History inherited() { return {INHERITED | 0x0fffff, INHERITED | 0x1fffff, INHERITED | 0x2fffff}; }

    // What an offset is, if this history came before it.
    DEVICE u32 resolve(u32 offset) const {
        const u32 named = offset & 0x200000 ? third : offset & 0x100000 ? second : first;
        return offset & INHERITED ? named - (~offset & 0xfffff) : offset;
    }

    DEVICE History then(const History& later) const { return {resolve(later.first), resolve(later.second), resolve(later.third)}; }
};

// Some literals, and then a copy of earlier output. Both ends count from the start of the block.
struct Sequence {
    u32 output_end, literal_end, offset;

    DEVICE u64 packed() const { return (u64)offset << 34 | (u64)literal_end << 17 | (output_end - 1); }
    static DEVICE Sequence unpack(u64 bits) { return {((u32)bits & 0x1ffff) + 1, (u32)(bits >> 17) & 0x1ffff, (u32)(bits >> 34)}; }
};

// A raw block, or one that repeats a byte, is literals without sequences.
struct Block {
    Block* next;
    u8* literals;
    u64* sequences;
    // If set, every literal is this byte, and `literals` has yet to be filled.
    const u8* repeated;
    Bytes tree, streams;
    // From the byte of modes to the end of a block: its own, and for each alphabet the one that describes its table.
    Bytes own, tables[ALPHABETS];
    u32 literal_count, stream_count, sequence_count;
    u32 max_bytes, tag;
    // What its sequences leave.
    History history;

    // Of its frame, if it is the last block. The size is BROKEN, and the checksum null, where the frame has none.
    bool ends_frame;
    u32 frame_bytes;
    const u8* checksum;
};

static_assert(sizeof(Block) + 16 <= ZSTD_BLOCK_ROOM, "the launcher's estimate must cover a block and its padding");

DEVICE u32 top_bit(u32 word) { return 31 - __clz(word); }
DEVICE u32 low_bits(u32 word, u32 count) { return word & ~(0xffffffffu << (count & 31)); }

}  // namespace zstd
