// The last pass of ZSTD, with a block of threads for each page. It builds the output from literals and sequences, a
// chunk at a time, as `lz77.cuh` does.

namespace zstd {

struct OutputState {
    union {
        lz77::State copies;
        u64 staged[lz77::CHUNK / 2];
    };
    Block block;
};

// Writes a block of `size` bytes, after `written` bytes of its frame. False if an offset reaches before the frame.
DEVICE bool run_sequences(lz77::State& state, const Block& block, const History& history, u8* frame, u32 written, u32 size) {
    for (u32 done = 0, first = 0; done < size; done += lz77::CHUNK) {
        const u32 count = lesser(size - done, lz77::CHUNK);
        lz77::clear_sources(state);
        bool bad = false;
        for (u32 at = first + threadIdx.x; at <= block.sequence_count; at += THREADS) {
            // The literals at the block's end are one more sequence, without a copy.
            const bool has_copy = at < block.sequence_count;
            const Sequence before = at ? Sequence::unpack(block.sequences[at - 1]) : Sequence{};
            const Sequence own = has_copy ? Sequence::unpack(block.sequences[at]) : Sequence{size, block.literal_count};
            if (before.output_end >= done + count) break;
            if (at + 2 * THREADS < block.sequence_count) PREFETCH(block.sequences + at + 2 * THREADS);
            if (own.output_end >= done + count) state.consumed = at;
            const u32 literals = own.literal_end - before.literal_end, place = written + before.output_end + literals;
            if (place > written + done) lz77::mark_sources(state, lz77::IN_INPUT | before.literal_end, place - literals, literals, written + done, count);
            const u32 offset = history.resolve(own.offset);
            bad |= has_copy && offset - 1 >= place;
            lz77::mark_sources(state, place - offset, place, written + own.output_end - place, written + done, count);
        }
        if (__syncthreads_or(bad)) return false;
        first = state.consumed;
        lz77::follow_sources(state, block.literals, frame, written + done, count);
    }
    return true;
}

DEVICE bool build_page(OutputState& state, const ZstdPage& task) {
    const History first_history = {1, 4, 8};
    const Block& block = state.block;
    History history = first_history;
    u8* frame = task.page.output;
    u32 written = 0, room = task.page.output_bytes;
    for (const Block* next = *(const Block**)task.scratch; next; next = block.next) {
        __syncthreads();
        share(state.block, *next);
        __syncthreads();
        const Sequence last = block.sequence_count ? Sequence::unpack(block.sequences[block.sequence_count - 1]) : Sequence{};
        const u32 size = last.output_end + (block.literal_count - last.literal_end);
        if (size > lesser(block.max_bytes, room)) return false;
        for (u32 at = threadIdx.x; block.repeated && at < block.literal_count; at += THREADS) block.literals[at] = *block.repeated;
        __syncthreads();
        if (block.sequence_count) {
            if (!run_sequences(state.copies, block, history, frame, written, size)) return false;
            history = history.then(block.history);
        } else {
            lz77::copy_literal(frame + written, block.literals, size);
        }
        written += size;
        room -= size;
        if (!block.ends_frame) continue;
        __syncthreads();
        if (block.frame_bytes != BROKEN && block.frame_bytes != written) return false;
        if (block.checksum && (u32)xxhash::of(frame, written, state.staged) != load_u32(block.checksum)) return false;
        frame += written;
        written = 0;
        history = first_history;
    }
    return room == 0;
}

}  // namespace zstd

CROWDED_KERNEL(write_zstd, ZstdArgs, __CUDA_ARCH__ == 800 ? 5 : 6) {
    SHARED zstd::OutputState state;
    if (already_failed(args.status)) return;
    const ZstdPage& task = args.tasks[blockIdx.x];
    if (!zstd::build_page(state, task)) report(args.status, task.page.tag, Fault::NeedsHost);
}
