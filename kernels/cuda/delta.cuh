// DELTA_BINARY_PACKED, in which integers and the lengths of byte arrays are stored. One thread reads the mini-blocks'
// headers into a table, and then all threads extract deltas and add them up. Sums wrap, so deltas that are wider
// than their values do no harm.

// One thread's place in a stream.
struct DeltaCursor {
    const u8* data;
    u64 run_bit, least;
    u32 bytes, next;
    u32 next_width, widths_left, minis, mini_values;
    u32 left;  // Values after the current run.
    u32 run_left, width;

    // A stream that is invalid, or claims over `most` values, has none. The first value is a run of its own.
    DEVICE bool open(const u8* from, u32 length, u32 most) {
        *this = {from, 0, 0, length};
        u64 block, per_block, count;
        if (!varint(block) || !varint(per_block) || !varint(count) || !zigzag(least)) return false;
        if (block % 128 || block >> 31 || per_block - 1 >= block / 32 || count > most) return false;
        minis = (u32)per_block;
        mini_values = (u32)block / minis;
        if (mini_values * minis != block || mini_values % 32) return false;
        run_left = count > 0;
        left = (u32)count - run_left;
        return true;
    }

    // The widths of mini-blocks that hold no value are never read.
    DEVICE bool next_run() {
        if (left == 0) return false;
        if (widths_left == 0) {
            if (!zigzag(least) || minis > bytes - next) return false;
            next_width = next;
            next += widths_left = minis;
        }
        widths_left--;
        width = data[next_width++];
        run_left = lesser(left, mini_values);
        left -= run_left;
        run_bit = (u64)next * 8;
        // Writers may leave out the padding of the last mini-block.
        const u64 room = bytes - next;
        next += (u32)lesser((u64)(mini_values / 8) * width, room);
        return width <= 64 && (u64)run_left * width <= room * 8;
    }

private:
    DEVICE bool varint(u64& value) {
        value = 0;
        for (u32 shift = 0; shift < 64 && next < bytes; shift += 7) {
            const u8 byte = data[next++];
            value |= (u64)(byte & 0x7f) << shift;
            if (byte < 0x80) return true;
        }
        return false;
    }

    DEVICE bool zigzag(u64& value) {
        const bool whole = varint(value);
        value = value >> 1 ^ -(value & 1);
        return whole;
    }
};

// In shared memory, for as long as its page is decoded.
template <class T> struct DeltaStream {
    // A tile's mini-blocks, with a part of one at each end, and the first value.
    static constexpr u32 RUNS = TILE / 32 + 2;

    struct Table {
        u64 bits[RUNS];
        T least[RUNS];
        u16 ends[RUNS];
        u8 widths[RUNS];
        u32 runs;
        ScanState<T> scan;
    };

    DeltaCursor cursor;
    T last;

    // For one thread.
    DEVICE void open(const u8* data, u32 bytes, u32 most) {
        cursor.open(data, bytes, most);
        last = 0;
    }

    // The same, for a stream that something follows. Moves `data` and `bytes` past it, or to the end if it is invalid.
    DEVICE void open_and_pass(const u8*& data, u32& bytes, u32 most) {
        DeltaCursor ahead;
        bool valid = ahead.open(data, bytes, most);
        cursor = ahead;
        last = 0;
        while (valid && ahead.left > 0) valid = ahead.next_run();
        if (!valid) cursor.left = cursor.run_left = 0;
        data += valid ? ahead.next : bytes;
        bytes -= valid ? ahead.next : bytes;
    }

    // Gives each thread its PER_THREAD consecutive ones of the next `count` values, at most TILE, or else zeros.
    // False if the stream ends first.
    DEVICE bool read(Table& table, u32 count, T (&own)[PER_THREAD]) {
        if (threadIdx.x == 0) table.runs = plan(table, count);
        __syncthreads();
        if (table.runs == 0) return false;
        const u32 first = threadIdx.x * PER_THREAD;
        u32 run = 0;
        for (u32 end = table.runs - 1; run < end;) {
            const u32 middle = (run + end) / 2;
            if (table.ends[middle] <= first) run = middle + 1; else end = middle;
        }
        T sum = 0;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) {
            if (const u32 at = first + step; at < count) {
                run += at >= table.ends[run];
                sum += table.least[run] + delta(table.bits[run] + at * table.widths[run], table.widths[run]);
            }
            own[step] = sum;
        }
        const T earlier = last;
        const Scanned<T> sums = block_scan(table.scan, sum, Plus());
        if (threadIdx.x == 0) last = earlier + sums.total;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) own[step] = first + step < count ? own[step] + earlier + sums.before : 0;
        return true;
    }

private:
    DEVICE T delta(u64 bit, u32 width) const {
        const u64 low = width ? load_bits(cursor.data, bit, lesser(width, 32u)) : 0;
        return (T)(sizeof(T) > 4 && width > 32 ? low | (u64)load_bits(cursor.data, bit + 32, width - 32) << 32 : low);
    }

    // Each run's `bits` is where the tile's first delta would lie, were it in that run.
    DEVICE u32 plan(Table& table, u32 count) {
        DeltaCursor place = cursor;
        u32 runs = 0;
        for (u32 covered = 0; covered < count; runs++) {
            if (place.run_left == 0 && !place.next_run()) return 0;
            const u32 taken = lesser(place.run_left, count - covered);
            table.bits[runs] = place.run_bit - covered * place.width;
            table.least[runs] = (T)place.least;
            table.widths[runs] = place.width;
            table.ends[runs] = covered += taken;
            place.run_bit += taken * place.width;
            place.run_left -= taken;
        }
        cursor = place;
        return runs;
    }
};

// Turns each thread's consecutive lengths into where each ends, counted from `start`. Returns where the last of all
// ends, or BROKEN if that is past `limit`.
DEVICE u32 lengths_to_ends(ScanState<u64>& scan, const u32 (&lengths)[PER_THREAD], u32 start, u32 limit, u32* ends) {
    u64 sum = 0;
    for (const u32 length : lengths) sum += length;
    const Scanned<u64> sums = block_scan(scan, sum, Plus());
    u32 end = start + (u32)sums.before;
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; step++) ends[threadIdx.x * PER_THREAD + step] = end += lengths[step];
    __syncthreads();
    return sums.total > limit - start ? BROKEN : start + (u32)sums.total;
}
