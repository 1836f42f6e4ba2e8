// From views into pages to Arrow's offsets and bytes. Between the two kernels, the host turns each
// block's size into its start, and so learns how much to allocate.

KERNEL(size_strings, StringArgs) {
    SHARED ScanState<u64> scan;
    if (already_failed(args.status)) return;
    const u64 row = (u64)blockIdx.x * THREADS + threadIdx.x;
    const u64 total = block_scan(scan, row < args.rows ? args.views[row].length : 0, Plus()).total;
    if (threadIdx.x == 0) args.blocks[blockIdx.x] = total;
}

KERNEL(gather_strings, StringArgs) {
    SHARED ScanState<u32> scan;
    SHARED u32 starts[THREADS];
    const u64 first = (u64)blockIdx.x * THREADS, row = first + threadIdx.x;
    const u32 length = row < args.rows ? (u32)args.views[row].length : 0;
    const u32 start = (u32)args.blocks[blockIdx.x] + block_scan(scan, length, Plus()).before;
    starts[threadIdx.x] = start;
    if (row == 0) args.offsets[0] = 0;
    if (row < args.rows) args.offsets[row + 1] = start + length;
    __syncthreads();
    for (u32 at = threadIdx.x / WARP; at < THREADS && first + at < args.rows; at += WARPS) {
        const View view = args.views[first + at];
        for (u32 byte = threadIdx.x % WARP; byte < view.length; byte += WARP) {
            args.bytes[starts[at] + byte] = view.data[byte];
        }
    }
}
