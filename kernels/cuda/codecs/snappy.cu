// Snappy's raw format. An element is a literal or a copy.

namespace snappy {

using namespace lz77;

constexpr u32 LONG_LITERAL = 1024;

struct Element {
    u32 tag_bytes;
    u32 length;
    u32 distance;
    bool literal;

    DEVICE u32 input_bytes() const { return tag_bytes + (literal ? length : 0); }
};

// From the element's first five bytes.
DEVICE Element parse(u64 bytes) {
    const u32 tag = (u32)bytes & 0xff, kind = tag & 3, upper = tag >> 2, next = (u32)(bytes >> 8);
    if (kind == 0 && upper >= 60) {
        // The clamp keeps sums from wrapping, and is still longer than any input.
        return {upper - 58, lesser(next & (0xffffffffu >> 8 * (63 - upper)), 0x7fffffffu) + 1, 0, true};
    }
    const u32 distance = kind == 1 ? (tag >> 5) << 8 | (next & 0xff) : kind == 2 ? next & 0xffff : next;
    return {0x5321u >> 4 * kind & 0xf, kind == 1 ? 4 + (upper & 7) : upper + 1, kind ? distance : 0, kind == 0};
}

DEVICE Element parse(const State& state, u32 at) {
    return parse(((u64)state.input[at / 4 + 1] << 32 | state.input[at / 4]) >> at % 4 * 8);
}

DEVICE u32 find_entry(State& state, u32 loaded) {
    const u32 first = threadIdx.x * SEGMENT;
#pragma unroll
    for (u32 step = SEGMENT; step-- > 0;) {
        const u32 tag = state.input[threadIdx.x * (SEGMENT / 4) + step / 4] >> step % 4 * 8 & 0xff;
        u32 bytes = tag & 3 ? 0x5321u >> 4 * (tag & 3) & 0xf : (tag >> 2) + 2;
        if ((tag & 0xf3) == 0xf0) bytes = lesser(parse(state, first + step).input_bytes(), WINDOW);
        state.exits[first + step] = step + bytes < SEGMENT ? state.exits[first + step + bytes] : first + step + bytes;
    }
    return follow_exits(state, loaded);
}

// Returns the size of the stream's preamble, or 0 unless it states the expected length.
DEVICE u32 check_preamble(const CompressedPage& task) {
    u64 length = 0;
    for (u32 at = 0; at < lesser(task.input_bytes, 5u); at++) {
        length |= (u64)(task.input[at] & 0x7f) << 7 * at;
        if (task.input[at] < 0x80) return length == task.output_bytes ? at + 1 : 0;
    }
    return 0;
}

DEVICE bool decompress(State& state, const CompressedPage& task) {
    u32 read = 0, written = 0;
    if (task.form == Form::Whole && !(read = check_preamble(task))) return false;
    while (read < task.input_bytes) {
        const u32 left = task.input_bytes - read, loaded = lesser(left, WINDOW);
        load_window(state, task.input + read, left);
        if (const Element first = parse(state, 0); first.literal && first.length >= LONG_LITERAL) {
            if (first.input_bytes() > left || first.length > task.output_bytes - written) return false;
            copy_literal(task.output + written, task.input + read + first.tag_bytes, first.length);
            read += first.input_bytes();
            written += first.length;
            __syncthreads();
            continue;
        }
        const u32 entry = find_entry(state, loaded);
        u32 end = lesser((threadIdx.x + 1) * SEGMENT, loaded);

        // `reach` is how much output must precede this segment for its copies to have a source.
        u32 size = 0, reach = 0, at = entry;
        bool bad = false;
        while (at < end) {
            const Element element = parse(state, at);
            if (element.length >= LONG_LITERAL && at + element.input_bytes() >= loaded) {
                // It will be the next window's first.
                state.consumed = end = at;
                break;
            }
            at += element.input_bytes();
            bad |= at > left || (!element.literal && element.distance == 0);
            if (element.distance > size) reach = Greatest()(reach, element.distance - size);
            size += element.length;
        }
        if (entry != NO_ENTRY && at >= loaded) state.consumed = at;
        const Scanned<u32> sizes = block_scan(state.scan, size, Plus());
        u32 place = written + sizes.before;
        if (__syncthreads_or(bad || reach > place || sizes.total > task.output_bytes - written)) return false;

        at = entry;
        write_window(state, task.input, task.output, written, written + sizes.total, [&](u32 chunk_start, u32 count) {
            while (at < end && place < chunk_start + count) {
                const Element element = parse(state, at);
                const u32 source =
                    element.literal ? IN_INPUT | (read + at + element.tag_bytes) : place - element.distance;
                mark_sources(state, source, place, element.length, chunk_start, count);
                if (place + element.length > chunk_start + count) break;
                place += element.length;
                at += element.input_bytes();
            }
        });
        read += state.consumed;
    }
    return written == task.output_bytes;
}

}  // namespace snappy

CROWDED_KERNEL(decompress_snappy, DecompressArgs, __CUDA_ARCH__ == 800 ? 5 : 6) {
    SHARED lz77::State state;
    SHARED CompressedPage task;
    share(task, args.tasks[blockIdx.x]);
    __syncthreads();
    if (task.form == Form::Cut || snappy::decompress(state, task)) return;
    // A piece may have a copy that reaches into the one before. Only the whole page can tell that from damage.
    if (task.form == Form::Piece) task.whole->form = Form::Whole;
    else report(args.status, task.tag, Fault::BadSnappy);
}
