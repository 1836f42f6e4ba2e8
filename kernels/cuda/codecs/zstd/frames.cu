// The first pass of ZSTD, with a thread for each page. It checks the headers of frames and blocks, gives each block
// its part of the page's scratch memory, and lists the blocks that have something to decode.

namespace zstd {

struct Survey {
    const ZstdArgs& args;
    const ZstdPage& task;
    u64 scratch_used;
    u32 blocks;
    Block** link;
    // What a block may repeat from those before it in its frame.
    Bytes tree, tables[ALPHABETS];

    DEVICE u8* take_scratch(u32 bytes) {
        const u64 start = scratch_used;
        scratch_used += (bytes + 7) & ~7u;
        return scratch_used <= task.scratch_bytes ? task.scratch + start : nullptr;
    }

    DEVICE bool plain_literals(Block& block, Bytes& rest, u32 head) {
        const u32 header_bytes = head & 4 ? 2 + (head >> 3 & 1) : 1;
        block.literal_count = low_bits(head, 8 * header_bytes) >> (head & 4 ? 4 : 3);
        const u32 stored = head & 1 ? 1 : block.literal_count;
        if (header_bytes + stored > rest.count) return false;
        if (head & 1) block.repeated = rest.data + header_bytes;
        else block.literals = (u8*)rest.data + header_bytes;
        rest = rest.after(header_bytes + stored);
        return true;
    }

    DEVICE bool coded_literals(Block& block, Bytes& rest, u32 head) {
        const u32 format = head >> 2 & 3, header_bytes = format < 2 ? 3 : format + 2, width = 4 * header_bytes - 2;
        const u32 stored = low_bits(rest.peek(4 + width), width);
        block.literal_count = low_bits(head >> 4, width);
        block.stream_count = format ? 4 : 1;
        if (header_bytes + stored > rest.count || block.literal_count < (format ? 6u : 1u)) return false;
        block.streams = {rest.data + header_bytes, stored};
        if (!(head & 1)) {
            const u32 first = block.streams.peek(0) & 0xff;
            tree = {block.streams.data, 1 + (first < 128 ? first : (first - 126) / 2)};
            if (tree.count > stored) return false;
            block.streams = block.streams.after(tree.count);
        }
        block.tree = tree;
        rest = rest.after(header_bytes + stored);
        return tree.data;
    }

    DEVICE bool sequences(Block& block, Bytes rest) {
        const u32 head = rest.peek(0), first = head & 0xff, header_bytes = first < 128 ? 1 : first < 255 ? 2 : 3;
        block.sequence_count = first < 128 ? first : first < 255 ? (first - 128) << 8 | (head >> 8 & 0xff) : (head >> 8 & 0xffff) + 0x7f00;
        if (block.sequence_count == 0) return rest.count == header_bytes;
        const u32 modes = head >> 8 * header_bytes & 0xff;
        if (rest.count <= header_bytes || modes & 3) return false;
        block.own = rest.after(header_bytes);
#pragma unroll
        for (u32 alphabet = 0; alphabet < ALPHABETS; alphabet++) {
            if (mode_of(modes, alphabet) != REPEATED) tables[alphabet] = block.own;
            block.tables[alphabet] = tables[alphabet];
            if (!tables[alphabet].data) return false;
        }
        return (block.sequences = (u64*)take_scratch(8 * block.sequence_count));
    }

    // Returns null if the block is not acceptable.
    DEVICE Block* next_block(Bytes& rest, u32 max_bytes) {
        const u32 header = rest.peek(0) & 0xffffff, kind = header >> 1 & 3, size = header >> 3, stored = kind == 1 ? 1 : size;
        Block* const place = (Block*)take_scratch(sizeof(Block));
        if (!place || ++blocks > task.max_blocks || kind == 3 || size > max_bytes || 3 + stored > rest.count) return nullptr;
        Block& block = *place = {};
        Bytes content = {rest.data + 3, stored};
        rest = rest.after(3 + stored);
        block.max_bytes = max_bytes;
        block.tag = task.page.tag;
        block.ends_frame = header & 1;
        block.literal_count = size;
        if (kind == 0) block.literals = (u8*)content.data;
        if (kind == 1) block.repeated = content.data;
        if (kind == 2) {
            const u32 head = content.peek(0);
            if (!(head & 2 ? coded_literals(block, content, head) : plain_literals(block, content, head))) return nullptr;
            if (block.literal_count > max_bytes || !sequences(block, content)) return nullptr;
        }
        if (!block.literals && !(block.literals = take_scratch(block.literal_count))) return nullptr;
        if (block.sequence_count) args.sequence_queue.blocks[atomicAdd(args.sequence_queue.length, 1u)] = (u64)place;
        if (block.stream_count) args.literal_queue.blocks[atomicAdd(args.literal_queue.length, 1u)] = (u64)place;
        *link = place;
        link = &place->next;
        return place;
    }

    DEVICE bool next_frame(Bytes& rest) {
        const u32 magic = rest.peek(0), second = rest.peek(32);
        if (magic >> 4 == 0x184d2a5) {
            if (rest.count < 8 || second > rest.count - 8) return false;
            rest = rest.after(8 + second);
            return true;
        }
        const u32 single_segment = second >> 5 & 1, size_bytes = second >> 6 & 3 ? 1 << (second >> 6 & 3) : single_segment;
        const u32 size_at = 6 - single_segment, exponent = second >> 11 & 31;
        // A dictionary and the reserved bit are in the flags' 0x0b.
        if (magic != 0xfd2fb528 || second & 0x0b || size_at + size_bytes > rest.count) return false;
        u32 size = rest.peek(8 * size_at);
        if (size_bytes < 4) size = size_bytes ? low_bits(size, 8 * size_bytes) + (size_bytes == 2 ? 256 : 0) : BROKEN;
        if ((size_bytes && size > task.page.output_bytes) || (size_bytes == 8 && rest.peek(8 * size_at + 32))) return false;
        if (!single_segment && exponent > 21) return false;
        const u32 window = single_segment ? size : (8 + (second >> 8 & 7)) << (7 + exponent);
        rest = rest.after(size_at + size_bytes);

        tree = tables[LITERAL_LENGTHS] = tables[OFFSETS] = tables[MATCH_LENGTHS] = {};
        Block* block;
        do {
            if (!(block = next_block(rest, lesser(window, MAX_BLOCK_BYTES)))) return false;
        } while (!block->ends_frame);
        block->frame_bytes = size;
        if (second & 4) {
            if (rest.count < 4) return false;
            block->checksum = rest.data;
            rest = rest.after(4);
        }
        return true;
    }
};

}  // namespace zstd

CROWDED_KERNEL(survey_zstd, ZstdArgs, 2) {
    // Threads of one warp would wait for each other at every branch.
    const u32 at = blockIdx.x * WARPS + threadIdx.x / WARP;
    if (at >= args.pages || threadIdx.x % WARP) return;
    const ZstdPage task = args.tasks[at];
    zstd::Survey survey = {args, task, sizeof(zstd::Block*), 0, (zstd::Block**)task.scratch};
    *survey.link = nullptr;
    for (zstd::Bytes rest = {task.page.input, task.page.input_bytes}; rest.count;) {
        // Frames that are to be skipped count too, so that the work is bounded by the size of the output.
        if (++survey.blocks > task.max_blocks || !survey.next_frame(rest)) return report(args.status, task.page.tag, Fault::NeedsHost);
    }
}
