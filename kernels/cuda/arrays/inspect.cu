// What must be known of arrays in Arrow's layout before another library gets them. The host never sees their values.

DEVICE bool is_continuation(u8 byte) { return (byte & 0xc0) == 0x80; }

// How many bytes follow the first of a character.
DEVICE u32 followers(u8 first) { return first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : first >= 0xc0; }

// A first byte answers for those that follow it, and each of those for having a first.
DEVICE bool is_bad_utf8(const u8* text, u32 bytes, u32 at) {
    const u8 own = text[at];
    if (own < 0x80) return false;
    if (is_continuation(own)) {
        for (u32 back = 1; back <= lesser(at, 3u); back++) {
            if (!is_continuation(text[at - back])) return followers(text[at - back]) < back;
        }
        return true;
    }
    if (own < 0xc2 || own > 0xf4 || followers(own) >= bytes - at) return true;
    for (u32 next = 1; next <= followers(own); next++) {
        if (!is_continuation(text[at + next])) return true;
    }
    // Longer forms than are needed, surrogates, and numbers beyond Unicode's.
    const u8 second = text[at + 1];
    return (own == 0xe0 && second < 0xa0) || (own == 0xf0 && second < 0x90) || (own == 0xed && second > 0x9f) || (own == 0xf4 && second > 0x8f);
}

// Each thread counts its share.
DEVICE u32 count_found(const Inquiry& inquiry, u32 first, u32 step) {
    const u32* words = (const u32*)inquiry.data;
    u32 found = 0;
    if (inquiry.question == Question::Nulls) {
        for (u32 at = first; at < (inquiry.rows + 31) / 32; at += step) {
            found += __popc(~words[at] << (32 - lesser(inquiry.rows - 32 * at, 32u)));
        }
    } else if (inquiry.question == Question::OtherLengths) {
        for (u32 row = first; row < inquiry.rows; row += step) found += inquiry.offsets[row + 1] - inquiry.offsets[row] != inquiry.offsets[1];
    } else {
        const u32 bytes = inquiry.offsets[inquiry.rows];
        for (u32 word = first; word < (bytes + 3) / 4; word += step) {
            if (!(words[word] & 0x80808080)) continue;
            for (u32 at = 4 * word; at < lesser(4 * word + 4, bytes); at++) found |= is_bad_utf8(inquiry.data, bytes, at);
        }
        for (u32 row = first; row < inquiry.rows; row += step) {
            found |= inquiry.offsets[row] < bytes && is_continuation(inquiry.data[inquiry.offsets[row]]);
        }
    }
    return found;
}

KERNEL(inspect_arrays, InspectArgs) {
    SHARED ScanState<u32> scan;
    if (already_failed(args.status)) return;
    const u32 number = blockIdx.x / args.blocks_per_inquiry, first = blockIdx.x % args.blocks_per_inquiry * THREADS + threadIdx.x;
    const Inquiry inquiry = args.inquiries[number];
    const u32 found = block_scan(scan, count_found(inquiry, first, args.blocks_per_inquiry * THREADS), Plus()).total;
    if (threadIdx.x == 0 && found) atomicAdd(&args.findings[number].count, found);
    if (first == 0 && inquiry.question == Question::OtherLengths && inquiry.rows) args.findings[number].first_length = inquiry.offsets[1];
}
