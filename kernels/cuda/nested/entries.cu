// From a leaf's levels to the offsets and nulls of the lists and structs around it, with a block for each tile of
// levels. Between the two kernels, the host turns each block's count of entries into its start.

static_assert(TILE / WARP == WARP, "a warp holds a tile's mask");

// Sets a bit of `words` for each level of the tile that starts an entry at this depth.
DEVICE void find_entries(const EntryArgs& args, const Depth& depth, u32* words) {
    for (u32 at = threadIdx.x; at < TILE; at += THREADS) {
        const u32 index = blockIdx.x * TILE + at;
        const Levels levels = index < args.count ? args.levels[index] : Levels{0xff, 0};
        const u32 word = __ballot_sync(ALL_LANES, levels.repetition <= depth.repetition && levels.definition >= depth.definition);
        if (at % WARP == 0) words[at / WARP] = word;
    }
    __syncthreads();
}

KERNEL(count_entries, EntryArgs) {
    SHARED u32 words[WARP];
    if (already_failed(args.status)) return;
    find_entries(args, args.own, words);
    if (threadIdx.x > 0) return;
    u32 count = 0;
    for (const u32 word : words) count += __popc(word);
    args.own.starts[blockIdx.x] = count;
}

// The same as `find_entries`, with the number of entries before each word.
DEVICE void rank_entries(const EntryArgs& args, const Depth& depth, u32* words, u32* ranks) {
    find_entries(args, depth, words);
    if (threadIdx.x < WARP) {
        u32 before = depth.starts[blockIdx.x];
        for (u32 word = 0; word < threadIdx.x; word++) before += __popc(words[word]);
        ranks[threadIdx.x] = before;
    }
    __syncthreads();
}

KERNEL(write_entries, EntryArgs) {
    SHARED u32 words[WARP], ranks[WARP], inner_words[WARP], inner_ranks[WARP];
    rank_entries(args, args.own, words, ranks);
    if (args.offsets) rank_entries(args, args.inner, inner_words, inner_ranks);
    if (args.mask && threadIdx.x < WARP) {
        args.mask[blockIdx.x * WARP + threadIdx.x] = words[threadIdx.x];
        args.ranks[blockIdx.x * WARP + threadIdx.x] = ranks[threadIdx.x];
    }
    for (u32 at = threadIdx.x; at < TILE; at += THREADS) {
        if (!(words[at / WARP] >> at % WARP & 1)) continue;
        const u32 entry = rank(words, ranks, at);
        if (args.valid) args.valid[entry] = args.levels[blockIdx.x * TILE + at].definition >= args.present;
        if (args.offsets) args.offsets[entry] = rank(inner_words, inner_ranks, at);
    }
    if (args.offsets && blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
        args.offsets[ranks[WARP - 1] + __popc(words[WARP - 1])] = inner_ranks[WARP - 1] + __popc(inner_words[WARP - 1]);
    }
}
