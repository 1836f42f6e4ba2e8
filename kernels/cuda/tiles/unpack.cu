// From tiles to the arrays that the decoders of pages would have written. A block takes TILE candidate rows of one
// column, and a stretch's `before` counts candidates. With a mask, the rows that it keeps are stored densely.

DEVICE void unpack_row(const UnpackTarget& target, const Plane* planes, u32 tile, u32 row, u32 place) {
    const Cursor cursor = Cursor::at(planes[0], tile);
    const bool present = cursor.is_valid(row);
    u8* element = target.values + (u64)place * target.element_bytes;
    if (target.valid) target.valid[place] = present;
    if (!present) return clear_element(element, target.element_bytes);
    if (cursor.offsets) {
        const View text = cursor.text(row);
        if (target.wants_views) *(Bytes16*)element = {(u64)text.data, text.length};
        else for (u32 at = 0; at < target.element_bytes; at++) element[at] = text.data[at];
    } else if (target.plane_count == 1 || target.element_bytes <= 8) {
        const u64 value = cursor.number(row);
        store_int(element, target.element_bytes, value, (i64)value >> 63);
    } else {
        for (u32 plane = 0; plane < target.plane_count; plane++) ((u64*)element)[plane] = Cursor::at(planes[plane], tile).number(row);
    }
}

KERNEL(unpack_tiles, UnpackArgs) {
    if (already_failed(args.status)) return;
    const UnpackTarget target = args.targets[blockIdx.x % args.target_count];
    const u32 first = blockIdx.x / args.target_count * TILE;
#pragma unroll 1
    for (u32 candidate = first + threadIdx.x; candidate < lesser(first + TILE, args.source.count); candidate += THREADS) {
        if (args.mask && !(args.mask[candidate / 32] >> candidate % 32 & 1)) continue;
        const Stretch stretch = args.source.stretches[find_stretch(args.source, candidate)];
        const Plane* planes = args.source.planes + (u64)stretch.segment * args.source.plane_count + target.first_plane;
        if (planes->form == PlaneForm::Absent) continue;
        const u32 row = stretch.start + (candidate - stretch.before);
        unpack_row(target, planes, row / TILE, row % TILE, args.mask ? rank(args.mask, args.ranks, candidate) : candidate);
    }
}
