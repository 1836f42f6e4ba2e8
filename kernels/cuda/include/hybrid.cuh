// The hybrid of run-length and bit-packed runs, in which levels, dictionary codes and RLE booleans are stored.
// One thread reads the runs' headers into a table, and then all threads extract values.

struct HybridState {
    static constexpr u32 RUNS = 128;
    static constexpr u64 REPEATED = 1ull << 63;

    u32 values[TILE];
    u64 sources[RUNS];  // The position of a run's first bit or, with REPEATED, its value.
    u16 starts[RUNS];
    u32 runs;
    u32 covered;
    ScanState<u32> scan;

    DEVICE u32 run_at(u32 at) const {
        u32 run = 0;
        for (u32 end = runs; end - run > 1;) {
            const u32 middle = (run + end) / 2;
            if (starts[middle] <= at) run = middle; else end = middle;
        }
        return run;
    }

    DEVICE u32 end_of(u32 run) const { return run + 1 < runs ? starts[run + 1] : covered; }
};

// Only thread 0 moves it, so threads may share one or each have their own.
struct HybridStream {
    const u8* data;
    u32 bytes;
    u32 width;
    u32 next_header;
    u32 run_left;
    u64 run_source;

    DEVICE void open(const u8* from, u32 length, u32 bit_width) {
        data = from;
        bytes = length;
        width = bit_width;
        next_header = run_left = 0;
        run_source = 0;
    }

    // Moves on by up to `count` values, under 2^16, and puts their runs in the table. Returns how many values those
    // cover, which is 0 only at the end of the stream.
    DEVICE u32 read_runs(HybridState& state, u32 count) {
        if (threadIdx.x == 0) plan(state, count);
        __syncthreads();
        return state.covered;
    }

    // Puts the next `count` values, at most TILE, in `state.values`. False if the stream ends first.
    DEVICE bool read(HybridState& state, u32 count) {
        for (u32 done = 0; done < count;) {
            const u32 covered = read_runs(state, count - done);
            for (u32 at = threadIdx.x; at < covered; at += THREADS) state.values[done + at] = extract(state, at);
            __syncthreads();
            if (covered == 0) return false;
            done += covered;
        }
        return true;
    }

    // Moves on by `count` values, and returns how many of them were `wanted`, or BROKEN.
    DEVICE u32 count_equal(HybridState& state, u32 count, u32 wanted) {
        u32 found = 0;
        for (u32 done = 0; done < count;) {
            const u32 covered = read_runs(state, lesser(count - done, 0xffffu)), lane = threadIdx.x % WARP;
            for (u32 run = threadIdx.x / WARP; run < state.runs; run += WARPS) {
                const u64 source = state.sources[run];
                const u32 length = state.end_of(run) - state.starts[run];
                if (source >= HybridState::REPEATED) found += lane == 0 && (u32)source == wanted ? length : 0;
#pragma unroll 1
                for (u32 at = lane; source < HybridState::REPEATED && at < length; at += WARP) {
                    found += load_bits(data, source + at * width, width) == wanted;
                }
            }
            __syncthreads();
            if (covered == 0) return BROKEN;
            done += covered;
        }
        return count ? block_scan(state.scan, found, Plus()).total : 0;
    }

    // Moves on by `count` values. False if the stream ends first.
    DEVICE bool skip(u32 count) {
        if (threadIdx.x == 0) {
            HybridStream place = *this;
            while (count > 0 && (place.run_left > 0 || place.next_run())) count -= place.take(count);
            *this = place;
        }
        return !__syncthreads_or(threadIdx.x == 0 && count > 0);
    }

private:
    DEVICE u32 take(u32 wanted) {
        const u32 taken = lesser(run_left, wanted);
        if (run_source < HybridState::REPEATED) run_source += (u64)taken * width;
        run_left -= taken;
        return taken;
    }

    DEVICE bool next_run() {
        if (width == 0) {
            run_left = 0xffffffffu;
            run_source = HybridState::REPEATED;
            return true;
        }
        u32 header = 0;
#pragma unroll 1
        for (u32 shift = 0;; shift += 7) {
            if (next_header == bytes || shift > 28) return false;
            const u32 byte = data[next_header++];
            // No page is long enough to tell a larger count from the largest that fits.
            header |= shift == 28 && byte > 15 ? ~1u : (byte & 0x7f) << shift;
            if (byte < 0x80) break;
        }
        const u32 left = bytes - next_header;
        if (header & 1) {
            // Writers may leave out the padding of the last run.
            u32 groups = header >> 1, more = 0, run_bytes = groups * width;
            if ((u64)groups * width > left) run_bytes = left, groups = left / width, more = left % width * 8 / width;
            run_left = lesser(groups, 1u << 28) * 8 + more;
            run_source = (u64)next_header * 8;
            next_header += run_bytes;
        } else {
            const u32 value_bytes = (width + 7) / 8;
            if (value_bytes > left) return false;
            run_source = HybridState::REPEATED | load_bits(data + next_header, 0, value_bytes * 8);
            run_left = header >> 1;
            next_header += value_bytes;
        }
        return true;
    }

    DEVICE void plan(HybridState& state, u32 wanted) {
        HybridStream place = *this;
        u32 runs = 0, covered = 0;
        while (covered < wanted && runs < HybridState::RUNS) {
            if (place.run_left == 0) {
                if (place.next_run()) continue;
                place.next_header = bytes;
                break;
            }
            state.starts[runs] = covered;
            state.sources[runs++] = place.run_source;
            covered += place.take(wanted - covered);
        }
        *this = place;
        state.runs = runs;
        state.covered = covered;
    }

    DEVICE u32 extract(const HybridState& state, u32 at) const {
        const u32 run = state.run_at(at);
        const u64 source = state.sources[run];
        if (source >= HybridState::REPEATED) return (u32)source;
        return load_bits(data, source + (at - state.starts[run]) * width, width);
    }
};
