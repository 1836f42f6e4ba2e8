// Lets a block start anywhere in a large page of deltas. Its values are divided into stretches, and `task.scratch` has
// a mark at the start of each, and one at the end. One warp sets the marks, reading only headers. A block for each
// stretch then adds up its deltas and, if they are of lengths, in a second round the lengths themselves.
//
// Damage is left for the decoder to report. No mark after it has any values.

struct DeltaMarks {
    DeltaMark* marks;
    u32 stretches;  // At most THREADS.
    u32 stretch_values;

    DEVICE DeltaMarks(const PageTask& task)
        : marks((DeltaMark*)task.scratch),
          stretches(task.scratch_bytes / sizeof(DeltaMark) - 1),
          stretch_values(((task.level_count - 1) / (stretches * TILE) + 1) * TILE) {}

    DEVICE u32 stretch_of(u32 value) const { return lesser(value / stretch_values, stretches - 1); }

    DEVICE const u32& stream_end() const { return marks[stretches].place.next; }

    DEVICE u64 lengths_before(ScanState<u64>& scan, u32 stretch) const {
        return block_scan(scan, threadIdx.x < stretch ? marks[threadIdx.x].lengths : 0, Plus()).total;
    }

    // Moves an open stream to the start of a stretch.
    template <class T> DEVICE void seek(DeltaStream<T>& stream, ScanState<T>& scan, u32 stretch) const {
        const T last = block_scan(scan, threadIdx.x < stretch ? (T)marks[threadIdx.x].deltas : 0, Plus()).total;
        if (threadIdx.x == 0) (DeltaPlace&)stream.cursor = marks[stretch].place, stream.last = last;
        __syncthreads();
    }
};

KERNEL(mark_deltas, SurveyArgs) {
    if (already_failed(args.status) || threadIdx.x >= WARP) return;
    const PageTask& task = args.tasks[blockIdx.x];
    PageParts page;
    if (!page.split(task)) return report(args.status, task.tag, Fault::BadLevels);
    const DeltaMarks marked(task);
    DeltaCursor cursor;
    cursor.open(page.data, page.bytes, task.level_count);
    for (u32 stretch = 0; stretch <= marked.stretches; stretch++) {
        if (threadIdx.x == 0) marked.marks[stretch].place = cursor;
        cursor.pass(marked.stretch_values);
    }
}

CROWDED_KERNEL(sum_deltas, SurveyArgs, 5) {
    SHARED DeltaStream<u64> stream;
    SHARED DeltaStream<u64>::Table table;
    if (already_failed(args.status)) return;
    const PageTask& task = args.tasks[blockIdx.x / args.blocks_per_task];
    const DeltaMarks marked(task);
    const u32 stretch = blockIdx.x % args.blocks_per_task;
    PageParts page;
    if (stretch >= marked.stretches || !page.split(task)) return;
    DeltaMark& mark = marked.marks[stretch];
    const DeltaCursor start = {mark.place, page.data, page.bytes};
    if (threadIdx.x == 0) stream = {start, 0};
    __syncthreads();
    if (args.round) marked.seek(stream, table.scan, stretch);

    u64 own[PER_THREAD], lengths = 0;
    u32 left = lesser(start.values_left(), marked.stretch_values);
    for (; left > 0 && stream.read(table, lesser(left, TILE), own); left -= lesser(left, TILE)) {
        for (const u64 value : own) lengths += (u32)value;
    }
    if (args.round) lengths = block_scan(table.scan, lengths, Plus()).total;
    if (threadIdx.x > 0) return;
    if (args.round) mark.lengths = lengths; else mark.deltas = stream.last;
}
