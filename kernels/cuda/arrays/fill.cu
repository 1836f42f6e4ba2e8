// A column that is not in the file: one value for all of a file's rows, or null.

KERNEL(fill_constant, FillArgs) {
    const u32 row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= args.rows) return;
    u8* target = args.values + (u64)row * args.value_bytes;
    if (args.value) copy_element(target, args.value, args.value_bytes);
    else clear_element(target, args.value_bytes);
    if (args.valid) args.valid[row] = args.value != nullptr;
}
