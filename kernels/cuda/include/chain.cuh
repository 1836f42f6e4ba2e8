// Finds places in a long chain, where only each element tells where the next one starts, so that blocks can share it.
//
// A thread for each section guesses at its first element and walks on from there. One thread then goes from section
// to section, and walks again only those whose guess was wrong.
//
// A chain has `bytes`, and these functions, each of which returns where an element starts, or BROKEN:
//   start()             the first
//   guess(from, to)     probably the first in this range
//   after(at, units)    the next, having added the size of the one at `at`, in whatever unit matters

template <class Chain> DEVICE u32 section_count(const Chain& chain) { return chain.bytes / SECTION_BYTES + 1; }

template <class Chain> DEVICE u32 section_end(const Chain& chain, u32 index) {
    return lesser((index + 1) * SECTION_BYTES, chain.bytes);
}

template <class Chain> DEVICE Section walk_section(const Chain& chain, u32 index, u32 entry) {
    Section section = {entry, entry, 0};
    for (const u32 end = section_end(chain, index); section.exit < end;) section.exit = chain.after(section.exit, section.units);
    return section;
}

template <class Chain> DEVICE void survey(const Chain& chain, Section* sections, u32 index) {
    if (index >= section_count(chain)) return;
    const u32 entry = index ? chain.guess(index * SECTION_BYTES, section_end(chain, index)) : chain.start();
    sections[index] = walk_section(chain, index, entry);
}

// Leaves in each section its real entry, and the units before it. `held` is shared, with room for one for each thread.
template <class Chain> DEVICE void link_sections(const Chain& chain, Section* sections, Section* held) {
    u32 at = chain.start();
    u64 before = 0;
    for (u32 first = 0; first < section_count(chain); first += THREADS) {
        const u32 count = lesser(section_count(chain) - first, THREADS);
        if (threadIdx.x < count) held[threadIdx.x] = sections[first + threadIdx.x];
        __syncthreads();
        for (u32 index = 0; threadIdx.x == 0 && index < count; index++) {
            const Section section = held[index].entry == at ? held[index] : walk_section(chain, first + index, at);
            held[index] = {at, section.exit, (u32)lesser(before, (u64)BROKEN)};
            before += section.units;
            at = section.exit;
        }
        __syncthreads();
        if (threadIdx.x < count) sections[first + threadIdx.x] = held[threadIdx.x];
    }
    __syncthreads();
}

// In a linked chain, where the element starts that has exactly this many units before it, or BROKEN.
template <class Chain> DEVICE u32 seek(const Chain& chain, const Section* sections, u32 units) {
    u32 index = 0;
    for (u32 end = section_count(chain); end - index > 1;) {
        const u32 middle = (index + end) / 2;
        if (sections[middle].units <= units) index = middle; else end = middle;
    }
    u32 at = sections[index].entry, before = sections[index].units;
    while (before < units && at < chain.bytes) at = chain.after(at, before);
    return before == units ? at : BROKEN;
}
