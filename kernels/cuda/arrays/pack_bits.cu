// From a byte for each row, which decoders can write without atomics, to Arrow's bit for each row.

KERNEL(pack_bits, PackArgs) {
    if (already_failed(args.status)) return;
    const u64 row = (u64)blockIdx.x * THREADS + threadIdx.x;
    const u32 word = __ballot_sync(ALL_LANES, row < args.rows && args.bytes[row]);
    if (row < args.rows && row % WARP == 0) args.bits[row / WARP] = word;
}
