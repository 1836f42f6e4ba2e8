// Reads the cache's form of a column. A segment of rows is cut into tiles, and each tile holds its values as their
// distances from a base, in as few bits as the largest needs. So any row can be read without the others.
//
//   tiles     base 1000, width 3   base 7, width 0   base -5, width 12
//                |                                      |
//   words     [ 96 words ]                           [ 384 words ]
//
// A value of over 64 bits has such a plane for each 64. A text value is the number of an entry, and `offsets` say where
// each entry's bytes are.

// One plane of one tile, ready for reading. What every value needs comes first, in two loads.
struct alignas(16) Cursor {
    const u32* words;
    u64 base;
    u64 mask;
    u32 width;
    u16 has_nulls;
    // 1 where each row is an entry of its own.
    u16 step;
    const u32* offsets;
    const u8* bytes;
    const u32* valid;
    u32 is_ascii;

    static DEVICE Cursor at(const Plane& plane, u32 tile) {
        // Even a width of 0 loads words, so they must be somewhere.
        Cursor cursor = {(const u32*)&plane, plane.constant, 0, 0, plane.valid != nullptr, 0, plane.offsets, plane.bytes, plane.valid, plane.is_ascii};
        if (plane.form == PlaneForm::Constant) return cursor;
        if (plane.valid) cursor.valid += tile * (TILE / 32);
        if (plane.form == PlaneForm::RowNumbers) {
            cursor.base = tile * TILE;
            cursor.step = 1;
            return cursor;
        }
        const Tile own = plane.tiles[tile];
        cursor.words = plane.words + own.start;
        cursor.base = own.base;
        cursor.width = own.width;
        cursor.mask = own.width ? ~0ull >> (64 - own.width) : 0;
        return cursor;
    }

    // For a value that fits in four bytes.
    DEVICE u32 low_word(u32 row) const {
        const u32 bit = row * width;
        const u32* at = words + bit / 32;
        return (u32)base + (__funnelshift_r(__ldg(at), __ldg(at + 1), bit) & (u32)mask);
    }

    DEVICE u64 number(u32 row) const {
        const u32 bit = row * width;
        const u32* at = words + bit / 32;
        const u32 middle = __ldg(at + 1), last = width > 32 ? __ldg(at + 2) : 0;
        return base + (((u64)__funnelshift_r(middle, last, bit) << 32 | __funnelshift_r(__ldg(at), middle, bit)) & mask);
    }

    DEVICE u32 entry(u32 row) const { return low_word(row) + row * step; }

    DEVICE View text(u32 row) const {
        const u32* at = offsets + entry(row);
        const u32 start = __ldg(at);
        return {bytes + start, __ldg(at + 1) - start};
    }

    DEVICE bool is_valid(u32 row) const { return !has_nulls || valid[row / 32] >> row % 32 & 1; }
};

// The last stretch that has at most this much before it.
DEVICE u32 find_stretch(const TileSource& source, u32 before) {
    u32 index = 0;
    for (u32 end = source.stretch_count; end - index > 1;) {
        const u32 middle = (index + end) / 2;
        if (source.stretches[middle].before <= before) index = middle; else end = middle;
    }
    return index;
}
