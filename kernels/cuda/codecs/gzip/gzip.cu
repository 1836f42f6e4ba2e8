// gzip (RFC 1952), with a block of threads for each page. Whatever it cannot accept, damaged or merely unusual, is left
// to the host.

namespace gzip {

// These two bound the time that one page can take.
constexpr u32 MAX_INPUT_BYTES = 64 << 20;
constexpr u32 OUTPUT_PER_BLOCK = 1024;

constexpr u32 HEADER_BYTES = 10, TRAILER_BYTES = 8;
// The magic number, DEFLATE, and no optional field.
constexpr u32 PLAIN_HEADER = 0x00088b1f;

DEVICE bool decompress(InflateState& state, const CompressedPage& task, const u8* all_bytes) {
    if (task.input_bytes > MAX_INPUT_BYTES) return false;
    u32 written = 0, blocks_left = 16 + lesser(task.output_bytes, MAX_INPUT_BYTES) / OUTPUT_PER_BLOCK;
    for (u32 read = 0; read < task.input_bytes;) {
        if (task.input_bytes - read < HEADER_BYTES + TRAILER_BYTES || load_u32(task.input + read) != PLAIN_HEADER) return false;
        Inflater member = {state, task.input, task.input_bytes - TRAILER_BYTES, all_bytes, task.output + written, task.output_bytes - written, 0, 8 * (read + HEADER_BYTES)};
        if (!member.run(blocks_left)) return false;
        const u8* trailer = task.input + (member.bit + 7) / 8;
        if (load_u32(trailer + 4) != member.written) return false;
        if (load_u32(trailer) != crc32::of(member.output, member.written, state.copies.sources, state.copies.scan)) return false;
        read = trailer + TRAILER_BYTES - task.input;
        written += member.written;
    }
    return written == task.output_bytes;
}

}  // namespace gzip

CROWDED_KERNEL(decompress_gzip, GzipArgs, 4) {
    SHARED gzip::InflateState state;
    const CompressedPage task = args.tasks[blockIdx.x];
    if (!gzip::decompress(state, task, args.all_bytes)) report(args.status, task.tag, Fault::NeedsHost);
}
