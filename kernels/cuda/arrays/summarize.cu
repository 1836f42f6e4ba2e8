// The least and the greatest value of each span of a decoded column, and its counts of nulls and NaNs.

// A number's bits, extended by its sign or by zeros.
DEVICE i128 number_at(const SummaryArgs& args, u32 row) {
    const u8* at = args.values + (u64)row * args.value_bytes;
    const bool is_signed = args.order != Order::Unsigned;
    switch (args.value_bytes) {
    case 1: return is_signed ? (i64)(i8)*at : (i64)*at;
    case 2: return is_signed ? (i64)*(const i16*)at : (i64)*(const u16*)at;
    case 4: return is_signed ? (i64)*(const i32*)at : (i64)*(const u32*)at;
    case 8: return is_signed ? (i128)*(const i64*)at : (i128)*(const u64*)at;
    default: return (i128)((u128)((const u64*)at)[1] << 64 | *(const u64*)at);
    }
}

DEVICE i64 magnitude(const SummaryArgs& args, i64 bits) {
    return bits & (args.value_bytes == 4 ? 0x7fffffffll : 0x7fffffffffffffffll);
}

DEVICE bool is_nan_at(const SummaryArgs& args, u32 row) {
    const i64 infinity = args.value_bytes == 4 ? 0x7f800000ll : 0x7ff0000000000000ll;
    return args.order == Order::Float && magnitude(args, (i64)number_at(args, row)) > infinity;
}

// The part of a row's value that counts.
DEVICE View kept_at(const SummaryArgs& args, u32 row) {
    if (args.order != Order::Bytes) return {args.values + (u64)row * args.value_bytes, args.value_bytes};
    const View view = ((const View*)args.values)[row];
    return {view.data, lesser(view.length, (u64)args.kept_bytes)};
}

DEVICE bool is_below(const SummaryArgs& args, u32 row, u32 other) {
    if (args.order == Order::Bytes) {
        const View left = kept_at(args, row), right = kept_at(args, other);
        const u32 shared = left.data == right.data ? 0 : (u32)lesser(left.length, right.length);
        for (u32 at = 0; at < shared; at++) {
            if (left.data[at] != right.data[at]) return left.data[at] < right.data[at];
        }
        return left.length < right.length;
    }
    const i128 left = number_at(args, row), right = number_at(args, other);
    if (args.order != Order::Float) return left < right;
    const i64 left_size = magnitude(args, (i64)left), right_size = magnitude(args, (i64)right);
    return (left < 0 ? -left_size : left_size) < (right < 0 ? -right_size : right_size);
}

// The rows with the least and the greatest value so far, or BROKEN twice.
struct Extremes {
    u32 least, greatest;

    DEVICE void add(const SummaryArgs& args, Extremes more) {
        if (more.least == BROKEN) return;
        if (least == BROKEN || is_below(args, more.least, least)) least = more.least;
        if (greatest == BROKEN || is_below(args, greatest, more.greatest)) greatest = more.greatest;
    }
};

KERNEL(summarize, SummaryArgs) {
    SHARED Extremes found[THREADS];
    SHARED ScanState<u32> scan;
    if (already_failed(args.status)) return;
    const Span span = args.spans[blockIdx.x];
    Extremes own = {BROKEN, BROKEN};
    u32 nulls = 0, nans = 0;
    for (u32 row = span.start + threadIdx.x; row < span.end; row += THREADS) {
        if (args.valid && !args.valid[row]) nulls++;
        else if (is_nan_at(args, row)) nans++;
        else own.add(args, {row, row});
    }
    found[threadIdx.x] = own;
    nulls = block_scan(scan, nulls, Plus()).total;
    nans = block_scan(scan, nans, Plus()).total;
    for (u32 half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) found[threadIdx.x].add(args, found[threadIdx.x + half]);
        __syncthreads();
    }

    const Extremes all = found[0];
    const View none = {nullptr, 0};
    const View least = all.least == BROKEN ? none : kept_at(args, all.least);
    const View greatest = all.least == BROKEN ? none : kept_at(args, all.greatest);
    u8* bounds = args.bounds + (u64)blockIdx.x * 2 * args.kept_bytes;
    for (u32 at = threadIdx.x; at < args.kept_bytes; at += THREADS) {
        bounds[at] = at < least.length ? least.data[at] : 0;
        bounds[args.kept_bytes + at] = at < greatest.length ? greatest.data[at] : 0;
    }
    if (threadIdx.x == 0) args.summaries[blockIdx.x] = {nulls, nans, (u32)least.length, (u32)greatest.length};
}
