// The second pass of ZSTD. The first half of the grid decodes sequences, and the second half literals.
//
// Each code in a stream tells where the next one starts, so a stream can use only one thread. A warp for each would
// waste the other 31, and the tables of 32 streams do not fit in shared memory. So each warp takes a block from the
// queue and builds its tables, and they all go on in rounds:
//
//   prepare    each warp copies the next bits of its streams to shared memory
//   walk       one warp, with a thread for each stream of all eight blocks, does the part that is serial
//   collect    each warp finishes what was found in its block, and stores it

namespace zstd {

template <class Job> struct Round {
    typename Job::Shared jobs[WARPS];
    bool is_busy[WARPS];
};

template <class Job> DEVICE void work_through(const ZstdQueue& queue, Round<Job>& round, u64* status) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    // If it were always the same warp, the walkers of a multiprocessor would all share one of its four schedulers.
    const u32 walker = blockIdx.x * 0x9e3779b9u >> 29;
    Job job;
    for (bool is_busy = false, is_drained = false;;) {
        if (!is_busy && !is_drained) {
            const u32 at = __shfl_sync(ALL_LANES, lane ? 0 : atomicAdd(queue.taken, 1u), 0);
            is_drained = at >= *queue.length;
            if (!is_drained && !(is_busy = job.open(round.jobs[warp], (Block*)queue.blocks[at]))) {
                report(status, job.block->tag, Fault::NeedsHost);
                is_drained = true;
            }
        }
        if (is_busy) job.prepare(round.jobs[warp]);
        if (lane == 0) round.is_busy[warp] = is_busy;
        if (!__syncthreads_or(is_busy)) return;
        if (warp == walker && lane < WARPS * Job::WALKERS && round.is_busy[lane / Job::WALKERS]) {
            Job::walk(round.jobs[lane / Job::WALKERS], lane % Job::WALKERS);
        }
        __syncthreads();
        if (!is_busy) continue;
        const Progress progress = job.collect(round.jobs[warp]);
        if (progress == Progress::Failed) report(status, job.block->tag, Fault::NeedsHost);
        is_busy = progress == Progress::Going;
        __syncwarp();
    }
}

}  // namespace zstd

// Before sm_90, shared memory allows no more blocks than that anyway.
CROWDED_KERNEL(decode_zstd, ZstdArgs, __CUDA_ARCH__ >= 900 ? 4 : 3) {
    SHARED union {
        zstd::Round<zstd::SequenceJob> sequences;
        zstd::Round<zstd::LiteralJob> literals;
    } rounds;
    if (already_failed(args.status)) return;
    if (blockIdx.x < gridDim.x / 2) zstd::work_through(args.sequence_queue, rounds.sequences, args.status);
    else zstd::work_through(args.literal_queue, rounds.literals, args.status);
}
