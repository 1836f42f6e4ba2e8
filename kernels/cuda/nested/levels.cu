// The levels of a nested column's pages. A row starts at each repetition level of 0.

// Writes a RowStarts to each page's `values`.
CROWDED_KERNEL(count_rows, DecodeArgs, 6) {
    SHARED HybridState state;
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x];
    PageParts page;
    const u32 lead = lesser(task.level_count, 1u);
    const u32 first = page.split(task) ? page.repetitions.count_equal(state, lead, 0) : BROKEN;
    const u32 others = first == BROKEN ? BROKEN : page.repetitions.count_equal(state, task.level_count - lead, 0);
    if (others == BROKEN) report(args.status, task.tag, Fault::BadLevels);
    else if (threadIdx.x == 0) *(RowStarts*)task.values = {first + others, !first};
}

DEVICE bool decode_level_range(const LevelTask& part, PageParts& page, HybridState& state) {
    const PageTask& task = part.page;
    if (__syncthreads_or(threadIdx.x == 0 && !page.split(task))) return false;
    u32 started = task.max_repetition ? page.repetitions.count_equal(state, part.start, 0) : part.start;
    if (started == BROKEN) return false;
    // The definition level before each tile's first.
    u32 previous = task.max_definition;
    if (part.start) {
        if (!page.definitions.skip(part.start - 1) || !page.definitions.read(state, 1)) return false;
        previous = state.values[0];
        __syncthreads();
    }
    started += part.continues;

    const u32 own = threadIdx.x * PER_THREAD;
    for (u32 first = part.start; first < part.end; first += TILE) {
        const u32 count = lesser(part.end - first, TILE);
        if (!page.repetitions.read(state, count)) return false;
        u32 repetitions[PER_THREAD], starts = 0;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) {
            repetitions[step] = own + step < count ? state.values[own + step] : 1;
            starts += repetitions[step] == 0;
        }
        const Scanned<u32> rows = block_scan(state.scan, starts, Plus());
        if (!page.definitions.read(state, count)) return false;

        bool bad = false, wanted = false;
        u32 row = started + rows.before - 1;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD && own + step < count; step++) {
            const u32 repetition = repetitions[step], definition = state.values[own + step];
            bad |= repetition > task.max_repetition || definition > task.max_definition;
            // An entry that repeats a list, and the one before it, must both lie within that list.
            const u32 before = own + step ? state.values[own + step - 1] : previous;
            bad = bad || (repetition && lesser(definition, before) < part.floors[repetition]);
            row += repetition == 0;
            if (step == 0 || repetition == 0) wanted = destination(task, row) != UNWANTED;
            ((Levels*)task.values)[first + own + step] = {wanted ? (u8)repetition : (u8)0xff, (u8)definition};
        }
        previous = state.values[count - 1];
        if (__syncthreads_or(bad)) return false;
        started += rows.total;
    }
    return true;
}

// Writes Levels to each page's `values`. Those of unwanted rows get a repetition that no column has.
CROWDED_KERNEL(decode_levels, LevelArgs, 5) {
    SHARED HybridState state;
    SHARED LevelTask part;
    SHARED PageParts page;
    share(part, args.tasks[blockIdx.x]);
    if (already_failed(args.status)) return;
    if (!decode_level_range(part, page, state)) report(args.status, part.page.tag, Fault::BadLevels);
}
