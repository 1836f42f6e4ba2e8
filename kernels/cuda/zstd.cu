// nvCOMP decompresses ZSTD. This turns what it says of each page into the batch's status.

KERNEL(check_zstd, ZstdArgs) {
    const u64 page = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (page < args.pages && (args.verdicts[page] || args.written[page] != args.tasks[page].output_bytes)) {
        report(args.status, args.tasks[page].tag, Fault::BadZstd);
    }
}
