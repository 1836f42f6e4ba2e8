// PLAIN byte arrays. Each follows its own length, so only the one before tells where the next starts.
//
// In text, though, a length stands out by its upper bytes, which are zero. Each thread guesses at the first
// length in its segment and walks on from there. If every walk ends where the next one began, all guesses were
// right. If not, one thread walks the rest of the tile alone.

struct ByteArrayChain {
    const u8* data;
    u32 bytes;

    DEVICE u32 start() const { return 0; }

    DEVICE u32 after(u32 at) const {
        if (bytes - at < 4) return BROKEN;
        const u32 length = load_u32(data + at);
        return length > bytes - at - 4 ? BROKEN : at + 4 + length;
    }

    DEVICE u32 after(u32 at, u32& values) const {
        values++;
        return after(at);
    }

    DEVICE bool stands_out(u32 at) const { return bytes - at > 4 && !data[at + 2] && !data[at + 3] && data[at + 4]; }

    // The first place in `from..to` that stands out, or BROKEN.
    DEVICE u32 guess(u32 from, u32 to) const {
        for (u32 at = from; at < to && bytes - at > 4; at += 2) {
            // Each of these two places has its last byte or the one before it here.
            if (data[at + 3]) continue;
            if (stands_out(at)) return at;
            if (at + 1 < to && stands_out(at + 1)) return at + 1;
        }
        return BROKEN;
    }
};

struct ByteArrayValues : ByteArrayChain {
    struct State {
        u32 values[TILE];
        ScanState<u32> scan;
    };

    static constexpr u32 LONGEST_SEGMENT = 8192;

    u32 start;  // Where the tile's first length lies.
    u32 end;
    u32 segment;

    DEVICE void open(const PageTask&, const u8* from, u32 length) {
        data = from;
        bytes = length;
        start = end = 0;
        segment = 128;
    }

    // A page that blocks share has been surveyed, and has its sections in `task.scratch`.
    DEVICE u32 skip(const PageTask& task, State& state, u32 count) {
        if (!task.scratch) return skip_by_tiles(*this, task, state, count);
        end = seek(*this, (const Section*)task.scratch, count);
        return end == BROKEN ? Fault::ShortValues : 0;
    }

    // Leaves in `state.values` where each value ends.
    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        start = end;
        for (u32 found = 0; found < count;) {
            u32 more = walk_together(state, found, count);
            if (more == 0) more = walk_alone(state, found, count);
            if (more == 0) return Fault::ShortValues;
            found += more;
            end = state.values[found - 1];
            // A little more than the next tile will take, if its values are like these.
            segment = lesser((end - start) / found + 1, LONGEST_SEGMENT) * (PER_THREAD * 9) / 8;
        }
        return 0;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        const u32 first = (at ? state.values[at - 1] : start) + 4;
        return convert_bytes(task.layout, data + first, state.values[at] - first, target);
    }

private:
    // Both walks return how many more values they found, of which there may be too few, or 0 if they failed.
    DEVICE u32 walk_together(State& state, u32 found, u32 count) const {
        const u32 last = lesser(end + THREADS * segment, bytes);
        const u32 from = lesser(end + threadIdx.x * segment, last), to = lesser(from + segment, last);
        const u32 first = threadIdx.x ? guess(from, to) : from;
        u32 at = first, own = 0;
        for (; at < last && own < count && (at < to || !stands_out(at)); own++) at = after(at);

        const u32 reached = block_scan(state.scan, own ? at : 0, Greatest()).before;
        const Scanned<u32> counts = block_scan(state.scan, own, Plus());
        u32 index = found + counts.before;
        if (__syncthreads_or(own && index < count && (at == BROKEN || (threadIdx.x && reached != first)))) return 0;
        for (at = first; own > 0 && index < count; own--) state.values[index++] = at = after(at);
        __syncthreads();
        return lesser(counts.total, count - found);
    }

    DEVICE u32 walk_alone(State& state, u32 found, u32 count) const {
        u32 at = end;
        if (threadIdx.x == 0) {
            for (u32 index = found; index < count && at != BROKEN; index++) state.values[index] = at = after(at);
        }
        return __syncthreads_or(at == BROKEN) ? 0 : count - found;
    }
};

CROWDED_KERNEL(decode_byte_array, DecodeArgs, __CUDA_ARCH__ == 860 ? 4 : 5) {
    SHARED PageState<ByteArrayValues> state;
    decode_page(args, state, ByteArrayValues());
}

KERNEL(survey_byte_array, SurveyArgs) {
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x / args.blocks_per_task];
    const u32 index = blockIdx.x % args.blocks_per_task * THREADS + threadIdx.x;
    if (PageParts page; page.split(task)) survey(ByteArrayChain{page.data, page.bytes}, (Section*)task.scratch, index);
}

KERNEL(link_byte_array, SurveyArgs) {
    SHARED Section held[THREADS];
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x];
    if (PageParts page; page.split(task)) link_sections(ByteArrayChain{page.data, page.bytes}, (Section*)task.scratch, held);
}
