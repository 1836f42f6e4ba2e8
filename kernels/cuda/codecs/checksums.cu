// The CRC-32 of pages that have not passed through the host, with a block of threads for each.

KERNEL(checksum_pages, ChecksumArgs) {
    SHARED u32 table[THREADS];
    SHARED ScanState<u32> scan;
    const View body = args.bodies[blockIdx.x];
    const u32 checksum = crc32::of(body.data, (u32)body.length, table, scan);
    if (threadIdx.x == 0) args.checksums[blockIdx.x] = checksum;
}
