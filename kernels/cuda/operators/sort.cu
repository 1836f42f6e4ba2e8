// A merge sort of entries that stand for a table's rows. Most comparisons are decided by the entries alone.

// A thread merges this many entries, or two whole runs if they are shorter.
constexpr u64 MERGED = 8;

DEVICE const u64* row_of(const KeyedRows& table, u64 row) { return table.rows + row * table.words; }

DEVICE i32 compare_rows(const KeyedRows& table, const u64* left, const u64* right) {
    i32 order = 0;
#pragma unroll 1
    for (u32 nth = 0; nth < table.key_count && order == 0; nth++) {
        const KeyColumn key = table.keys[nth];
        order = with_cells(key, left, right, [](auto one, auto other) { return order_of(one, other); });
        order = sort_order(order, is_set(left, key.column), is_set(right, key.column), key.descending, key.nulls_first);
    }
    return order;
}

DEVICE bool sorts_before(const KeyedRows& table, const Slot& left, const Slot& right) {
    if (left.low != right.low) return left.low < right.low;
    return compare_rows(table, row_of(table, left.high), row_of(table, right.high)) < 0;
}

// Writes `to`, with a thread for each row.
KERNEL(list_entries, SortArgs) {
    const u64 at = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (at >= args.table.count) return;
    const KeyColumn key = args.table.keys[0];
    const u64* row = row_of(args.table, at);
    const u64 start = with_cells(key, row, row, [](auto value, auto) { return sortable(value); });
    args.to[at] = {is_set(row, key.column) ? (key.descending ? ~start : start) : (key.nulls_first ? 0 : ~0ull), at};
}

// Merges each two runs of `from` into one of `to`. A thread searches for where its part of the result begins in both.
KERNEL(merge_runs, SortArgs) {
    const u64 part = lesser(MERGED, 2 * args.length), first = ((u64)blockIdx.x * THREADS + threadIdx.x) * part, count = args.table.count;
    if (first >= count) return;
    const u64 start = first - first % (2 * args.length), middle = lesser(start + args.length, count), end = lesser(middle + args.length, count);
    const u64 before = first - start;
    u64 left = start + before - lesser(before, end - middle);
    for (u64 beyond = lesser(first, middle); left < beyond;) {
        const u64 tried = (left + beyond) / 2;
        if (sorts_before(args.table, args.from[middle + first - tried - 1], args.from[tried])) beyond = tried; else left = tried + 1;
    }
    u64 right = middle + first - left;
#pragma unroll 1
    for (u64 at = first; at < lesser(first + part, end); at++) {
        const bool takes_right = left == middle || (right < end && sorts_before(args.table, args.from[right], args.from[left]));
        args.to[at] = args.from[takes_right ? right++ : left++];
    }
}

// Copies the rows of the first entries of `from` to the target, with a thread for each word.
KERNEL(gather_rows, SortArgs) {
    for (u64 at = blockIdx.x * THREADS + threadIdx.x; at < args.length * args.table.words; at += gridDim.x * THREADS) {
        args.target[at] = row_of(args.table, args.from[at / args.table.words].high)[at % args.table.words];
    }
}

// Appends the rows that tie with the table's last to the target, with a thread for each row.
KERNEL(keep_ties, SortArgs) {
    const u64 at = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (at >= args.table.count) return;
    const u64* row = row_of(args.table, at);
    if (compare_rows(args.table, row, row_of(args.table, args.table.count - 1))) return;
    u64* target = args.target + (u64)atomicAdd(args.target_count, 1u) * args.table.words;
    for (u32 word = 0; word < args.table.words; word++) target[word] = row[word];
}
