// DELTA_BINARY_PACKED, in which integers and the lengths of byte arrays are stored. One warp reads the mini-blocks'
// headers into a table, and then all threads extract deltas and add them up. Sums wrap, so deltas that are wider
// than their values do no harm.

// The threads of a warp each move a copy of it, in step. Once it has met damage it has no values, and `next` is BROKEN.
struct DeltaCursor : DeltaPlace {
    const u8* data;
    u32 bytes;

    // A stream may not claim over `most` values. Its first value counts as the last of a mini-block without bits.
    DEVICE void open(const u8* from, u32 length, u32 most) {
        *this = {{}, from, length};
        fetch_ahead(data, bytes, 0);
        if (!read_header(most)) break_off();
    }

    DEVICE u32 values_left() const { return left + (held - taken); }

    // Moves on by `count` values, or to the end.
    DEVICE void pass(u32 count) {
        while (count > held - taken && left > 0) {
            count -= held - taken;
            if (!next_mini()) break_off();
        }
        taken += lesser(count, held - taken);
    }

    // The widths of mini-blocks that hold no value are never read.
    DEVICE bool next_mini() {
        if (left == 0) return false;
        if (next_width == widths_end) {
            fetch_ahead(data, bytes, next);
            if (!zigzag(least) || minis > bytes - next) return false;
            next_width = next;
            widths_end = next += minis;
        }
        width = data[next_width++];
        start = next;
        taken = 0;
        held = lesser(left, mini_values);
        left -= held;
        const u64 size = (u64)(mini_values / 8) * width;
        if (size <= bytes - start) {
            next += (u32)size;
            return width <= 64;
        }
        // Writers may leave out the padding of the last mini-block.
        next = bytes;
        return width <= 64 && (u64)held * width <= (u64)(bytes - start) * 8;
    }

    DEVICE void break_off() {
        left = taken = held = 0;
        next = BROKEN;
    }

private:
    DEVICE bool read_header(u32 most) {
        u64 block, per_block, count;
        if (!varint(block) || !varint(per_block) || !varint(count) || !zigzag(least)) return false;
        if (block % 128 || block >> 31 || per_block - 1 >= block / 32 || count > most) return false;
        minis = (u32)per_block;
        held = mini_values = (u32)block / minis;
        taken = held - (count > 0);
        left = (u32)count - (count > 0);
        return mini_values * minis == block && mini_values % 32 == 0;
    }

    DEVICE bool varint(u64& value) {
        value = 0;
#pragma unroll 1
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
    struct Table {
        // The mini-block at which the last tile ended, and those that this one adds.
        struct alignas(16) Mini {
            u32 start, width;
            T least;
        } minis[TILE / 32 + 1];
        u32 taken;  // Of the first, or BROKEN.
        ScanState<T> scan;
    };

    DeltaCursor cursor;
    T last;

    // For the first warp. Returns a cursor at the start.
    DEVICE DeltaCursor open(const u8* data, u32 bytes, u32 most) {
        DeltaCursor opened;
        opened.open(data, bytes, most);
        if (threadIdx.x == 0) *this = {opened, 0};
        return opened;
    }

    // The same, for a stream that something follows. Returns its size.
    DEVICE u32 open_and_pass(const u8* data, u32 bytes, u32 most) {
        DeltaCursor ahead = open(data, bytes, most);
        ahead.pass(BROKEN);
        return ends_at(ahead.next, bytes);
    }

    // A stream whose end is BROKEN takes all its bytes, and has no values.
    DEVICE u32 ends_at(u32 end, u32 bytes) {
        if (threadIdx.x == 0 && end == BROKEN) cursor.break_off();
        return lesser(end, bytes);
    }

    // Gives each thread its PER_THREAD consecutive ones of the next `count` values, at most TILE, or else zeros.
    // False if the stream ends first.
    DEVICE bool read(Table& table, u32 count, T (&own)[PER_THREAD]) {
        if (threadIdx.x < WARP) plan(table, count);
        __syncthreads();
        if (table.taken == BROKEN) return false;
        const u32 first = threadIdx.x * PER_THREAD, mini_values = cursor.mini_values;
        u32 mini = (table.taken + first) / mini_values, within = (table.taken + first) % mini_values;
        T sum = 0;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) {
            if (first + step < count) sum += delta(table.minis[mini], within);
            own[step] = sum;
            if (++within == mini_values) within = 0, mini++;
        }
        const T earlier = last;
        const Scanned<T> sums = block_scan(table.scan, sum, Plus());
        if (threadIdx.x == 0) last = earlier + sums.total;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) own[step] = first + step < count ? own[step] + earlier + sums.before : 0;
        return true;
    }

private:
    DEVICE T delta(const typename Table::Mini mini, u32 at) const {
        const u8* bits = cursor.data + mini.start;
        const u64 bit = (u64)at * mini.width;
        u64 above = mini.width ? load_bits(bits, bit, lesser(mini.width, 32u)) : 0;
        if (sizeof(T) > 4 && mini.width > 32) above |= (u64)load_bits(bits, bit + 32, mini.width - 32) << 32;
        return mini.least + (T)above;
    }

    DEVICE void plan(Table& table, u32 count) {
        DeltaCursor place = cursor;
        __syncwarp();
        u32 taken = place.taken, covered = place.held - taken;
        for (u32 mini = 0;; mini++) {
            if (threadIdx.x == 0) table.minis[mini] = {place.start, place.width, (T)place.least};
            if (covered >= count) break;
            if (!place.next_mini()) {
                taken = BROKEN;
                break;
            }
            covered += place.held;
        }
        place.taken = place.held - (covered - count);
        if (threadIdx.x == 0) table.taken = taken, (DeltaPlace&)cursor = place;
    }
};

// Where each of a tile's byte arrays starts, and where the last ends.
struct Offsets {
    u32 starts[TILE + 1];

    DEVICE u32 length(u32 at) const { return starts[at + 1] - starts[at]; }

    // From each thread's consecutive lengths. Returns the end, or BROKEN if that is past `limit`.
    DEVICE u32 fill(ScanState<u64>& scan, const u32 (&lengths)[PER_THREAD], u32 start, u32 limit) {
        u64 sum = 0;
        for (const u32 length : lengths) sum += length;
        const Scanned<u64> sums = block_scan(scan, sum, Plus());
        u32 end = start + (u32)sums.before;
        if (threadIdx.x == 0) starts[0] = start;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) starts[threadIdx.x * PER_THREAD + step + 1] = end += lengths[step];
        __syncthreads();
        return sums.total > limit - start ? BROKEN : start + (u32)sums.total;
    }
};

// Byte arrays as in DELTA_LENGTH_BYTE_ARRAY: all the lengths, and then all the bytes. In shared memory.
struct LengthsAndBytes {
    DeltaStream<u32> lengths;
    const u8* data;
    u32 bytes, taken;

    // For the first warp, which may know where the lengths end.
    DEVICE void open(const u8* from, u32 length, u32 most, const u32* known_end = nullptr) {
        if (known_end) lengths.open(from, length, most);
        const u32 end = known_end ? lengths.ends_at(*known_end, length) : lengths.open_and_pass(from, length, most);
        if (threadIdx.x == 0) data = from + end, bytes = length - end, taken = 0;
    }

    // Finds the bytes for a tile of lengths. False if there are too few.
    DEVICE bool take(Offsets& offsets, ScanState<u64>& scan, const u32 (&own)[PER_THREAD]) {
        const u32 end = offsets.fill(scan, own, taken, bytes);
        if (threadIdx.x == 0) taken = end;
        return end != BROKEN;
    }
};
