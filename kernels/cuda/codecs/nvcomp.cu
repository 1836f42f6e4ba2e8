// Around nvCOMP, which decompresses ZSTD and gzip. It reads one frame or member, and trusts what it reads. A page whose
// outline shows anything else is kept from it, and is left to the host, as is one that it fails on.

DEVICE bool is_one_zstd_frame(const CompressedPage& page) {
    if (page.input_bytes < 9 || load_u32(page.input) != 0xfd2fb528) return false;
    const u32 flags = page.input[4], single_segment = flags >> 5 & 1, size_bytes = flags >> 6 ? 1 << (flags >> 6) : single_segment;
    u32 at = 6 - single_segment;
    // A dictionary, or the reserved bit.
    if (flags & 0x0b || at + size_bytes > page.input_bytes) return false;
    u64 size = 0;
    for (u32 byte = 0; byte < size_bytes; byte++) size |= (u64)page.input[at++] << 8 * byte;
    if (size_bytes && size + (size_bytes == 2 ? 256 : 0) != page.output_bytes) return false;
    for (bool last = false; !last;) {
        if (at + 3 > page.input_bytes) return false;
        const u32 header = load_bits(page.input + at, 0, 24), kind = header >> 1 & 3;
        if (kind == 3 || header >> 3 > 128 << 10) return false;
        last = header & 1;
        at += 3 + (kind == 1 ? 1 : header >> 3);
    }
    const u32 checksum_bytes = flags & 4;
    return at + checksum_bytes == page.input_bytes;
}

// With no optional field. A member ends with its own full size.
DEVICE bool is_one_gzip_member(const CompressedPage& page) {
    return page.input_bytes > 18 && load_u32(page.input) == 0x00088b1f &&
           load_u32(page.input + page.input_bytes - 4) == page.output_bytes;
}

KERNEL(screen_for_nvcomp, NvcompArgs) {
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= args.pages || (args.is_gzip ? is_one_gzip_member(args.tasks[at]) : is_one_zstd_frame(args.tasks[at]))) return;
    args.inputs[at] = args.placeholder;
    args.input_sizes[at] = args.placeholder_bytes;
    report(args.status, args.tasks[at].tag, Fault::NeedsHost);
}

KERNEL(check_nvcomp, NvcompArgs) {
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    if (at < args.pages && (args.statuses[at] || args.written[at] != args.tasks[at].output_bytes)) {
        report(args.status, args.tasks[at].tag, Fault::NeedsHost);
    }
}
