// Aggregates in registers, with a block for each group in each of `copies` shares of the rows. Without
// `leaders`, all rows that pass are one group. With them it reads the `mask` and `ranks` of the leaders too.
// It needs the generated `passes` and `Aggregates`.

struct ReduceState {
    alignas(16) u8 values[THREADS * 16];
    u32 counts[THREADS];
};

// Merges the block's accumulators, in the same order on every run.
template <class Kind> DEVICE void finish(Accumulator<Kind>& own, ReduceState& state, Partial& partial) {
    auto* values = (typename Kind::Value*)state.values;
#pragma unroll 1
    for (u32 half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            values[threadIdx.x] = own.value;
            state.counts[threadIdx.x] = own.count;
        }
        __syncthreads();
        if (threadIdx.x < half) own.add(values[threadIdx.x + half], state.counts[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) partial = {to_slot(own.value), own.count};
    __syncthreads();
}

KERNEL(reduce_groups, QueryArgs) {
    SHARED ReduceState state;
    if (already_failed(args.status)) return;
    const u32 group = blockIdx.x % args.groups, copy = blockIdx.x / args.groups;
    bool needs_cpu = false;
    Aggregates aggregates;
#pragma unroll 1
    for (u32 row = copy * THREADS + threadIdx.x; row < args.rows; row += args.copies * THREADS) {
        bool belongs;
        if (Aggregates::GROUPED) {
            const u32 leader = args.leaders[row];
            belongs = leader != NO_LEADER && rank(args.mask, args.ranks, leader) == group;
        } else {
            belongs = args.filtered || passes(args, row, needs_cpu);
        }
        if (belongs) aggregates.add(args, row, needs_cpu);
    }
    Partial* partial = args.partials + blockIdx.x * Aggregates::COUNT;
    aggregates.each([&](auto& accumulator) { finish(accumulator, state, *partial++); });
    if (needs_cpu) report(args.status, 0, Fault::Overflow);
}
