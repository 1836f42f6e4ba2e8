// From a decoded segment to tiles. The first three kernels find its size, and the host then gives it memory for the
// fourth. Each task has `blocks_per_task` blocks.

struct PackBlock {
    const PackTask& task;
    u32 index;

    DEVICE PackBlock(const PackTileArgs& args) : task(args.tasks[blockIdx.x / args.blocks_per_task]), index(blockIdx.x % args.blocks_per_task) {}
};

DEVICE u32 tiles_of(u32 rows) { return (rows + TILE - 1) / TILE; }

// These four hold once `find_entries` has ended. Text with too many different values keeps each row as an entry.
DEVICE bool has_codes(const PackTask& task) { return task.sizes->different <= task.max_entries; }
DEVICE u32 packed_planes(const PackTask& task) { return task.table ? has_codes(task) : (task.value_bytes + 7) / 8; }
DEVICE u32 entry_count(const PackTask& task) { return !task.table ? 0 : has_codes(task) ? task.sizes->different : task.rows; }
DEVICE const View* entries_of(const PackTask& task) { return has_codes(task) ? task.entries : (const View*)task.values; }

DEVICE bool has_value(const PackTask& task, u32 row) { return row < task.rows && (!task.valid || task.valid[row]); }

// An unsigned number may come out negative, which can cost bits but not its value.
DEVICE i64 plane_value(const PackTask& task, u32 plane, u32 row) {
    if (task.table) return task.codes[task.slots[row]];
    const u8* at = task.values + (u64)row * task.value_bytes;
    return task.value_bytes == 1 ? *(const i8*)at : task.value_bytes == 2 ? *(const i16*)at : task.value_bytes == 4 ? *(const i32*)at : ((const i64*)at)[plane];
}

DEVICE bool is_small_number(const PackTask& task, u32 row) {
    const i64 low = plane_value(task, 0, row), sign = low >> (SMALL_BITS - 1);
    return sign == low >> 63 && (task.value_bytes <= 8 || (task.value_bytes == 16 && plane_value(task, 1, row) == sign));
}

// Numbers the different values of text, whatever encoding its pages had. A null counts as an empty string. The table has
// room for one more entry from each thread after the limit is reached.
KERNEL(find_entries, PackTileArgs) {
    if (already_failed(args.status)) return;
    const PackBlock block(args);
    const PackTask task = block.task;
    const View* views = (const View*)task.values;
    for (u32 row = block.index * THREADS + threadIdx.x; task.table && row < task.rows; row += args.blocks_per_task * THREADS) {
        if (*(const volatile u32*)&task.sizes->different > task.max_entries) return;
        const View own = views[row];
        u32 slot = (u32)(mix_value(0, own) >> 32);
        for (u32 probes = 0;; slot++) {
            slot &= task.table_size - 1;
            u32 held = task.table[slot];
            if (held == 0 && (held = atomicCAS(task.table + slot, 0u, row + 1)) == 0) {
                const u32 code = task.codes[slot] = atomicAdd(&task.sizes->different, 1u);
                if (code < task.max_entries) task.entries[code] = own;
                break;
            }
            if (same_value(views[held - 1], own)) break;
            // Values that collide this often would make the work grow with their square.
            if (++probes == 128) return (void)atomicMax(&task.sizes->different, task.max_entries + 1);
        }
        task.slots[row] = slot;
    }
}

KERNEL(measure_tiles, PackTileArgs) {
    SHARED ScanState<u64> scan;
    if (already_failed(args.status)) return;
    const PackBlock block(args);
    const PackTask& task = block.task;
    const u32 first = block.index * TILE;
    if (first >= task.rows) return;
    bool has_values = false, has_nulls = false, has_large_numbers = false;
    for (u32 row = first + threadIdx.x; row < lesser(first + TILE, task.rows); row += THREADS) {
        (has_value(task, row) ? has_values : has_nulls) = true;
        has_large_numbers |= !task.table && has_value(task, row) && !is_small_number(task, row);
    }
    if (__syncthreads_or(has_large_numbers) && threadIdx.x == 0) atomicMax(&task.sizes->has_large_numbers, 1u);
    has_values = __syncthreads_or(has_values);
    if (__syncthreads_or(has_nulls) && threadIdx.x == 0) atomicMax(&task.sizes->has_nulls, 1u);

    for (u32 plane = 0; plane < packed_planes(task); plane++) {
        // Both as distances from their worst, so that they start from zero.
        constexpr u64 SIGN = 1ull << 63;
        u64 greatest = 0, least = 0;
        for (u32 row = first + threadIdx.x; row < first + TILE; row += THREADS) {
            if (!has_value(task, row)) continue;
            const u64 value = plane_value(task, plane, row) ^ SIGN;
            greatest = Greatest()(greatest, value);
            least = Greatest()(least, ~value);
        }
        greatest = block_scan(scan, greatest, Greatest()).total;
        least = ~block_scan(scan, least, Greatest()).total;
        if (threadIdx.x == 0) task.tiles[plane * tiles_of(task.rows) + block.index] = has_values ? Tile{least ^ SIGN, 0, 64u - __clzll(greatest - least)} : Tile{};
    }
    if (first >= entry_count(task)) return;
    u64 bytes = 0;
    for (u32 entry = first + threadIdx.x; entry < lesser(first + TILE, entry_count(task)); entry += THREADS) bytes += entries_of(task)[entry].length;
    bytes = block_scan(scan, bytes, Plus()).total;
    if (threadIdx.x == 0) task.text_starts[block.index] = bytes;
}

// Turns sizes into starts, with one block for each task.
KERNEL(place_tiles, PackTileArgs) {
    SHARED ScanState<u64> scan;
    if (already_failed(args.status)) return;
    const PackTask& task = args.tasks[blockIdx.x];
    const u32 tiles = packed_planes(task) * tiles_of(task.rows), text_tiles = tiles_of(entry_count(task));
    u64 words = 0, bytes = 0;
    for (u32 at = threadIdx.x; at - threadIdx.x < tiles; at += THREADS) {
        const Scanned<u64> sizes = block_scan<u64>(scan, at < tiles ? task.tiles[at].width * (TILE / 32) : 0, Plus());
        if (at < tiles) task.tiles[at].start = words + sizes.before;
        words += sizes.total;
    }
    for (u32 at = threadIdx.x; at - threadIdx.x < text_tiles; at += THREADS) {
        const Scanned<u64> sizes = block_scan<u64>(scan, at < text_tiles ? task.text_starts[at] : 0, Plus());
        if (at < text_tiles) task.text_starts[at] = bytes + sizes.before;
        bytes += sizes.total;
    }
    if (threadIdx.x > 0) return;
    task.sizes->words = words;
    task.sizes->text_bytes = bytes;
}

struct PackState {
    union {
        u64 distances[TILE];
        u32 starts[THREADS];
    };
    ScanState<u32> scan;
};

DEVICE void write_plane(PackState& state, const PackTask& task, u32 plane, u32 index) {
    const u32 at = plane * tiles_of(task.rows) + index, first = index * TILE;
    const Tile tile = task.tiles[at];
    if (threadIdx.x == 0) ((Tile*)task.packed.tiles)[at] = tile;
    for (u32 row = threadIdx.x; row < TILE; row += THREADS) {
        state.distances[row] = has_value(task, first + row) ? plane_value(task, plane, first + row) - tile.base : 0;
    }
    __syncthreads();
    for (u32 word = threadIdx.x; word < tile.width * (TILE / 32); word += THREADS) {
        u32 row = 32 * word / tile.width, bits = state.distances[row] >> (32 * word - row * tile.width);
        while (++row * tile.width < 32 * (word + 1)) bits |= (u32)state.distances[row] << (row * tile.width - 32 * word);
        ((u32*)task.packed.words)[tile.start + word] = bits;
    }
    __syncthreads();
}

DEVICE void write_entries_text(PackState& state, const PackTask& task, u32 index) {
    const u32 count = entry_count(task);
    const View* entries = entries_of(task);
    u8* bytes = (u8*)task.packed.bytes;
    u32 written = task.text_starts[index], seen = 0;
    if (index == 0 && threadIdx.x == 0) *(u32*)task.packed.offsets = 0;
    for (u32 first = index * TILE; first < lesser((index + 1) * TILE, count); first += THREADS) {
        const u32 entry = first + threadIdx.x, length = entry < count ? (u32)entries[entry].length : 0;
        const Scanned<u32> sizes = block_scan(state.scan, length, Plus());
        state.starts[threadIdx.x] = written + sizes.before;
        if (entry < count) ((u32*)task.packed.offsets)[entry + 1] = written + sizes.before + length;
        written += sizes.total;
        __syncthreads();
#pragma unroll 4
        for (u32 at = threadIdx.x / WARP; at < lesser(count - first, THREADS); at += WARPS) {
            const View view = entries[first + at];
            for (u32 byte = threadIdx.x % WARP; byte < view.length; byte += WARP) seen |= bytes[state.starts[at] + byte] = view.data[byte];
        }
    }
    if (__syncthreads_or(seen & 0x80) && threadIdx.x == 0) atomicMax(&task.sizes->has_wide_characters, 1u);
}

CROWDED_KERNEL(write_tiles, PackTileArgs, 4) {
    SHARED PackState state;
    const PackBlock block(args);
    const PackTask& task = block.task;
    const u32 first = block.index * TILE;
    if (first >= task.rows) return;
    for (u32 row = first + threadIdx.x; task.packed.valid && row < first + TILE; row += THREADS) {
        const u32 word = __ballot_sync(ALL_LANES, has_value(task, row));
        if (row % WARP == 0) ((u32*)task.packed.valid)[row / WARP] = word;
    }
    for (u32 plane = 0; plane < packed_planes(task); plane++) write_plane(state, task, plane, block.index);
    if (first < entry_count(task)) write_entries_text(state, task, block.index);
}
