// LZ4's block format, bare or in Hadoop's frames. An element is a literal followed by a copy, which the last lacks.

namespace lz4 {

using namespace lz77;

// An element with a part this long gets a window to itself.
constexpr u32 LONG = 4096;

struct Element {
    u32 literal_start, literal_length;
    u32 distance, copy_length;
    u32 end;

    DEVICE bool is_long() const { return literal_length >= LONG || copy_length >= LONG; }
};

struct Window {
    const State& state;
    const u8* input;
    u32 left;

    DEVICE u32 byte(u32 at) const { return at < WINDOW ? ((const u8*)state.input)[at] : at < left ? input[at] : 0; }

    DEVICE u32 length(u32 nibble, u32& at, u32 enough) const {
        for (u32 more = nibble == 15 ? 255 : 0; more == 255 && nibble < enough; nibble += more) more = byte(at++);
        return nibble;
    }

    // If a length is `enough`, it and all that follows it may be wrong.
    DEVICE Element parse(u32 at, u32 enough) const {
        const u32 token = byte(at++), literal_length = length(token >> 4, at, enough), literal_start = at;
        at += literal_length;
        if (at >= left) return {literal_start, literal_length, 0, 0, at};
        const u32 distance = byte(at) | byte(at + 1) << 8;
        at += 2;
        const u32 copy_length = 4 + length(token & 15, at, enough);
        return {literal_start, literal_length, distance, copy_length, at};
    }
};

DEVICE u32 find_entry(State& state, const Window& window, u32 loaded) {
    const u32 first = threadIdx.x * SEGMENT;
    for (u32 at = first + SEGMENT; at-- > first;) {
        const u32 token = window.byte(at);
        u32 end = at + 3 + (token >> 4);
        if (token >= 0xf0 || (token & 15) == 15) {
            const Element element = window.parse(at, LONG);
            end = element.is_long() ? WINDOW : element.end;
        }
        state.exits[at] = end < first + SEGMENT ? state.exits[end] : end;
    }
    return follow_exits(state, loaded);
}

// Appends a block to the `written` bytes of the output, which has room up to `limit`. False if it is invalid.
DEVICE bool decompress(State& state, const u8* input, u32 bytes, u8* output, u32& written, u32 limit) {
    for (u32 read = 0; read < bytes;) {
        const Window window = {state, input + read, bytes - read};
        const u32 loaded = lesser(window.left, WINDOW);
        load_window(state, window.input, window.left);
        if (const Element first = window.parse(0, 0x7ffffe00); first.is_long()) {
            if (first.end > window.left || first.literal_length + first.copy_length > limit - written) return false;
            copy_literal(output + written, window.input + first.literal_start, first.literal_length);
            written += first.literal_length;
            if (first.copy_length && first.distance - 1 >= written) return false;
            __syncthreads();
            for (u32 at = threadIdx.x; at < first.copy_length; at += THREADS) {
                output[written + at] = output[written - first.distance + at % first.distance];
            }
            written += first.copy_length;
            read += first.end;
            continue;
        }
        const u32 entry = find_entry(state, window, loaded);
        u32 end = lesser((threadIdx.x + 1) * SEGMENT, loaded);

        // `reach` is how much output must precede this segment for its copies to have a source.
        u32 size = 0, reach = 0, at = entry;
        bool bad = false;
        while (at < end) {
            const Element element = window.parse(at, LONG);
            if (element.is_long()) {
                state.consumed = end = at;
                break;
            }
            at = element.end;
            size += element.literal_length;
            bad |= at > window.left || (element.copy_length && element.distance == 0);
            if (element.distance > size) reach = Greatest()(reach, element.distance - size);
            size += element.copy_length;
        }
        if (entry != NO_ENTRY && at >= loaded) state.consumed = at;
        const Scanned<u32> sizes = block_scan(state.scan, size, Plus());
        u32 place = written + sizes.before;
        if (__syncthreads_or(bad || reach > place || sizes.total > limit - written)) return false;

        at = entry;
        write_window(state, window.input, output, written, written + sizes.total, [&](u32 chunk_start, u32 count) {
            while (at < end && place < chunk_start + count) {
                const Element element = window.parse(at, LONG);
                const u32 copy_place = place + element.literal_length;
                if (copy_place > chunk_start) {
                    mark_sources(state, IN_INPUT | element.literal_start, place, element.literal_length, chunk_start, count);
                }
                mark_sources(state, copy_place - element.distance, copy_place, element.copy_length, chunk_start, count);
                if (copy_place + element.copy_length > chunk_start + count) break;
                place = copy_place + element.copy_length;
                at = element.end;
            }
        });
        read += state.consumed;
    }
    return true;
}

// Reads one of Hadoop's sizes. It is BROKEN if the input has ended.
DEVICE u32 next_size(const CompressedPage& task, u32& read) {
    if (task.input_bytes - read < 4) return BROKEN;
    u32 size = 0;
    for (u32 step = 0; step < 4; step++) size = size << 8 | task.input[read++];
    return size;
}

// A frame is its full size, and then blocks that each follow their stored size.
DEVICE bool decompress(State& state, const CompressedPage& task) {
    // A bare block starts with a literal, which would make a size of 256 MiB or more.
    const bool framed = task.form == Form::MaybeFramed && task.input_bytes > 0 && task.input[0] < 0x10;
    u32 written = 0, limit = framed ? 0 : task.output_bytes;
    for (u32 read = 0, bytes = task.input_bytes; read < task.input_bytes; read += bytes) {
        if (framed && written == limit) {
            const u32 size = next_size(task, read);
            if (size > task.output_bytes - written) return false;
            limit += size;
        }
        if (framed && (bytes = next_size(task, read)) > task.input_bytes - read) return false;
        if (!decompress(state, task.input + read, bytes, task.output, written, limit)) return false;
    }
    return written == task.output_bytes;
}

}  // namespace lz4

CROWDED_KERNEL(decompress_lz4, DecompressArgs, 4) {
    SHARED lz77::State state;
    const CompressedPage task = args.tasks[blockIdx.x];
    if (!lz4::decompress(state, task)) report(args.status, task.tag, task.form == Form::Whole ? Fault::BadLz4 : Fault::NeedsHost);
}
