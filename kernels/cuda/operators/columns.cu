// From a table's rows to an array, as a decoder would leave it.

KERNEL(take_column, ColumnArgs) {
    const u32 at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= args.count) return;
    const u64* row = args.rows + (u64)at * args.words;
    const u64* cell = row + args.column.word;
    args.valid[at] = is_set(row, args.column.column);
    u8* element = args.values + (u64)at * args.element_bytes;
    switch (args.element_bytes) {
    case 1: *element = (u8)*cell; break;
    case 2: *(u16*)element = (u16)*cell; break;
    case 4:
        if (args.column.cell == Cell::Double) *(float*)element = (float)double_at(cell);
        else *(u32*)element = (u32)*cell;
        break;
    case 8: *(u64*)element = *cell; break;
    default:
        ((u64*)element)[0] = cell[0];
        ((u64*)element)[1] = args.column.cell == Cell::Signed ? (u64)((i64)cell[0] >> 63) : cell[1];
    }
}
