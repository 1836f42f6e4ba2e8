// Cuts a large Snappy page into pieces for a block each. The common compressors start afresh after every 64 KiB of
// their input, so no element crosses such a boundary and no copy reaches back over one. The format does not promise
// it, and a page that does otherwise is decompressed whole after its pieces.

struct SnappyChain {
    // A walk from a wrong start soon falls into step with the real elements.
    static constexpr u32 RUN_UP = 1024;

    const CompressedPage& page;
    u32 bytes;

    DEVICE u32 start() const {
        const u32 preamble = snappy::check_preamble(page);
        return preamble ? preamble : BROKEN;
    }

    DEVICE u32 after(u32 at, u32& written) const {
        const u32 left = bytes - at;
        u64 head = load_bits(page.input + at, 0, 8 * lesser(left, 4u));
        if ((head & 0xff) == 0xfc && left > 4) head |= (u64)page.input[at + 4] << 32;
        const snappy::Element element = snappy::parse(head);
        if (element.input_bytes() > left) return BROKEN;
        written += element.length;
        return at + element.input_bytes();
    }

    DEVICE u32 guess(u32 from, u32) const {
        u32 at = from - RUN_UP, unused = 0;
        while (at < from) {
            // Out of step, what looks like a long literal is most likely something else.
            const u32 next = after(at, unused);
            at = next - at > RUN_UP / 2 ? at + 1 : next;
        }
        return at;
    }
};

KERNEL(survey_snappy, CutArgs) {
    const u32 at = blockIdx.x / args.blocks_per_task;
    const CompressedPage page = args.tasks[at];
    Section* sections = args.sections + (u64)at * args.blocks_per_task * THREADS;
    survey(SnappyChain{page, page.input_bytes}, sections, blockIdx.x % args.blocks_per_task * THREADS + threadIdx.x);
}

KERNEL(cut_snappy, CutArgs) {
    SHARED Section held[THREADS];
    const CompressedPage page = args.tasks[blockIdx.x];
    const SnappyChain chain = {page, page.input_bytes};
    Section* sections = args.sections + (u64)blockIdx.x * args.blocks_per_task * THREADS;
    link_sections(chain, sections, held);

    for (u32 index = threadIdx.x; index < args.pieces_per_task; index += THREADS) {
        CompressedPage piece = {page.input, page.output, args.tasks + blockIdx.x, 0, 0, page.tag, Form::Piece};
        if (const u32 first = index * SNAPPY_PIECE_BYTES; first < page.output_bytes) {
            const u32 end = lesser(first + SNAPPY_PIECE_BYTES, page.output_bytes);
            const u32 from = seek(chain, sections, first), to = end < page.output_bytes ? seek(chain, sections, end) : chain.bytes;
            piece.output += first;
            piece.output_bytes = end - first;
            // Otherwise it has no input, and fails.
            if (from != BROKEN && to != BROKEN) {
                piece.input += from;
                piece.input_bytes = to - from;
            }
        }
        args.pieces[(u64)blockIdx.x * args.pieces_per_task + index] = piece;
    }
}
