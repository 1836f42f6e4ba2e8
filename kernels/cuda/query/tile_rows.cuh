// How generated code reads the cache's tiles. A block takes a stride of WARPS tiles at a time, one for each warp, and a
// stretch's `before` counts strides.

struct Row {
    // One for each of the generated code's `PLANES`.
    const Cursor* cursors;
    u32 in_tile;
};

template <class T> DEVICE void read_value(const Cursor* at, u32 row, T& value) { value = sizeof(T) > 4 ? (T)at->number(row) : (T)at->low_word(row); }
DEVICE void read_value(const Cursor* at, u32 row, i128& value) { value = slot_int({at[0].number(row), at[1].number(row)}); }
DEVICE void read_value(const Cursor* at, u32 row, double& value) { value = __longlong_as_double(at->number(row)); }
DEVICE void read_value(const Cursor* at, u32 row, View& value) { value = at->text(row); }

template <class T, u32 PLANE> DEVICE T column_value(const Slot&, Row row) {
    T value;
    read_value(row.cursors + PLANE, row.in_tile, value);
    return value;
}

// The number of a text's entry.
template <u32 PLANE> DEVICE u32 column_entry(Row row) { return row.cursors[PLANE].entry(row.in_tile); }

template <u32 PLANE> DEVICE bool column_valid(const Slot&, Row row) { return row.cursors[PLANE].is_valid(row.in_tile); }
template <u32 PLANE> DEVICE bool is_ascii(Row row) { return row.cursors[PLANE].is_ascii; }

// A warp's part of a stride: the rows from `start` to `end` of one tile, which may be none.
struct WarpTile {
    u32 stretch, tile, start, end;

    // Sets up the warp's cursors, which are in shared memory. Planes past the `early` ones are needed for few rows.
    DEVICE WarpTile(const TileSource& source, u32 stride, Cursor* cursors, u32 planes, u32 early = BROKEN)
        : stretch(find_stretch(source, stride)), start(0), end(0) {
        const Stretch own = source.stretches[stretch];
        const u32 lane = threadIdx.x % WARP;
        tile = own.start / TILE + (stride - own.before) * WARPS + threadIdx.x / WARP;
        if (tile * TILE >= own.end) return;
        start = own.start > tile * TILE ? own.start - tile * TILE : 0;
        end = lesser(own.end - tile * TILE, TILE);
        __syncwarp();
        for (u32 plane = lane; plane < planes; plane += WARP) cursors[plane] = Cursor::at(source.planes[(u64)own.segment * planes + plane], tile);
        __syncwarp();
        // A warp's own loads are too few at a time to keep the memory busy.
#pragma unroll 1
        for (u32 plane = 0; plane < lesser(planes, early); plane++) {
            for (u32 word = 16 * lane; word < cursors[plane].width * (TILE / 32); word += 16 * WARP) PREFETCH(cursors[plane].words + word);
        }
    }
};

// Called for each row. Without it, the compiler would keep every cursor in registers.
template <u32 PLANES> DEVICE void forget_cursors() {
    if (PLANES > 5) asm volatile("" ::: "memory");
}
