// Just enough of CUDA to run the kernels on the host. A block's threads are fibers, and each runs until it
// meets a barrier. The order in which they run is the caller's choice, so a missing barrier shows as a
// result that depends on it.

#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

#define SWITCHES __attribute__((noinline, no_sanitize_address))

// AddressSanitizer would take each of the library's jumps for the end of a stack.
#ifdef __SANITIZE_ADDRESS__
// The compiler's own pair must not share a function.
SWITCHES static void jump(void** place) { __builtin_longjmp(place, 1); }
#undef _setjmp
#undef _longjmp
#define _setjmp(place) __builtin_setjmp((void**)place)
#define _longjmp(place, value) jump((void**)place)
#endif

namespace emulator {

constexpr unsigned LANES = 32;
constexpr size_t STACK_BYTES = 32 << 10;

enum class Waiting { Nothing, Warp, Block, Finished };

struct Fiber {
    jmp_buf place;
    Waiting waiting;
    unsigned long long offered, received;
    char stack[STACK_BYTES];
};

struct Block {
    Fiber fibers[THREADS];
    jmp_buf scheduler;
    void (*body)(const void*);
    const void* args;
    bool any;
};

struct Index { unsigned x; };

}  // namespace emulator

static thread_local emulator::Index threadIdx, blockIdx, gridDim;

namespace emulator {

static thread_local Block* block;

SWITCHES static Fiber& wait(Waiting reason, unsigned long long offered) {
    Fiber& self = block->fibers[threadIdx.x];
    self.waiting = reason;
    self.offered = offered;
    if (!_setjmp(self.place)) _longjmp(block->scheduler, 1);
    return block->fibers[threadIdx.x];
}

static void fiber_main() {
    for (;;) {
        wait(Waiting::Finished, 0);
        block->body(block->args);
    }
}

SWITCHES static void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {block->fibers[thread].stack, 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(block->scheduler)) setcontext(&context);
}

SWITCHES static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(block->scheduler)) _longjmp(block->fibers[thread].place, 1);
}

// Lets go of the fibers from `first` if all `count` of them wait for `reason`.
static bool release(Fiber* first, unsigned count, Waiting reason) {
    if (!std::all_of(first, first + count, [&](Fiber& fiber) { return fiber.waiting == reason; })) return false;
    std::for_each(first, first + count, [](Fiber& fiber) {
        fiber.waiting = Waiting::Nothing;
        fiber.received = fiber.offered;
    });
    return true;
}

// A warp runs as far as it can before the next starts, which is the widest gap that the hardware allows.
static bool run_block(const unsigned* order) {
    Fiber* fibers = block->fibers;
    for (;;) {
        for (unsigned at = 0; at < THREADS; at += LANES) {
            do {
                for (unsigned lane = 0; lane < LANES; lane++) resume(order[at + lane]);
            } while (release(fibers + order[at] / LANES * LANES, LANES, Waiting::Warp));
        }
        block->any = std::any_of(fibers, fibers + THREADS, [](Fiber& fiber) { return fiber.offered; });
        if (!release(fibers, THREADS, Waiting::Block)) return release(fibers, THREADS, Waiting::Finished);
    }
}

// `schedule` is 0 for forward, 1 for backward, or else a seed. False if threads parted ways at a barrier.
static bool launch(void (*body)(const void*), const void* args, unsigned blocks, unsigned long long schedule) {
    std::unique_ptr<Block> owner(new Block);
    block = owner.get();
    block->body = body;
    block->args = args;
    for (unsigned thread = 0; thread < THREADS; thread++) start(thread);

    std::mt19937_64 random(schedule);
    unsigned warps[THREADS / LANES], order[THREADS];
    gridDim.x = blocks;
    for (unsigned index = 0; index < blocks; index++) {
        std::iota(std::begin(warps), std::end(warps), 0);
        if (schedule > 1) std::shuffle(std::begin(warps), std::end(warps), random);
        for (unsigned at = 0; at < THREADS; at += LANES) {
            std::iota(order + at, order + at + LANES, warps[at / LANES] * LANES);
            if (schedule > 1) std::shuffle(order + at, order + at + LANES, random);
        }
        if (schedule == 1) std::reverse(std::begin(order), std::end(order));
        blockIdx.x = schedule ? blocks - 1 - index : index;
        if (!run_block(order)) return false;
    }
    return true;
}

// Offers a value to the warp, and returns its first fiber once all have.
static const Fiber* exchange(unsigned long long value) {
    wait(Waiting::Warp, value);
    return block->fibers + threadIdx.x / LANES * LANES;
}

static pthread_mutex_t turns = PTHREAD_MUTEX_INITIALIZER;

struct Turn {
    Turn() { pthread_mutex_lock(&turns); }
    ~Turn() { pthread_mutex_unlock(&turns); }
};

template <class To, class From> To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::Waiting::Block, 0); }

inline int __syncthreads_or(int predicate) {
    emulator::wait(emulator::Waiting::Block, predicate != 0);
    return emulator::block->any;
}

inline unsigned __ballot_sync(unsigned, int predicate) {
    const emulator::Fiber* warp = emulator::exchange(predicate != 0);
    unsigned word = 0;
    for (unsigned lane = 0; lane < emulator::LANES; lane++) word |= (unsigned)warp[lane].received << lane;
    return word;
}

inline unsigned __match_any_sync(unsigned, unsigned value) {
    const emulator::Fiber* warp = emulator::exchange(value);
    unsigned word = 0;
    for (unsigned lane = 0; lane < emulator::LANES; lane++) word |= (unsigned)(warp[lane].received == value) << lane;
    return word;
}

inline void __syncwarp() { emulator::exchange(0); }
inline int __any_sync(unsigned lanes, int predicate) { return __ballot_sync(lanes, predicate) != 0; }

template <class T> T __shfl_sync(unsigned, T value, unsigned lane) {
    return (T)emulator::exchange(value)[lane % emulator::LANES].received;
}

template <class T> T __shfl_up_sync(unsigned, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % emulator::LANES;
    return (T)emulator::exchange(value)[lane >= distance ? lane - distance : lane].received;
}

// One launch runs on one host thread, and fibers only switch at barriers.
template <class T> T atomicCAS(T* at, T expected, T value) { return std::exchange(*at, T(*at == expected ? value : *at)); }
template <class T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <class T> T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }
template <class T> T atomicExch(T* at, T value) { return std::exchange(*at, value); }
template <class T> T atomicMax(T* at, T value) { return std::exchange(*at, T(std::max(*at, value))); }

inline void __threadfence() {}
// Time stands still, since a GPU would be thousands of times faster.
inline long long clock64() { return 0; }
template <class T> T __ldg(const T* at) { return *at; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << shift % 32 >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned word = 0;
    for (unsigned at = 0; at < 4; at++) word |= (bytes >> 8 * (choices >> 4 * at & 7) & 0xff) << 8 * at;
    return word;
}

inline unsigned __brev(unsigned word) {
    unsigned reversed = 0;
    for (unsigned bit = 0; bit < 32; bit++) reversed |= (word >> bit & 1) << (31 - bit);
    return reversed;
}

inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __clzll(unsigned long long word) { return word ? __builtin_clzll(word) : 64; }
inline float __uint_as_float(unsigned bits) { return emulator::same_bits<float>(bits); }
inline double __longlong_as_double(long long bits) { return emulator::same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return emulator::same_bits<long long>(value); }

#define DEVICE inline
#define SHARED static thread_local
#define PREFETCH(address) (void)*(const volatile char*)(address)
#define CROWDED_KERNEL(name, Args, blocks) KERNEL(name, Args)
#define KERNEL(name, Args) ENTRY(name, Args, )
// The atomics above hold only within a launch, so these take turns.
#define SHARING_KERNEL(name, Args, blocks) ENTRY(name, Args, const emulator::Turn turn)
#define ENTRY(name, Args, first)                                                               \
    static void name##_body(const Args args);                                                  \
    extern "C" bool name(const void* args, unsigned blocks, unsigned long long schedule) {     \
        first;                                                                                 \
        const auto body = [](const void* args) { name##_body(*(const Args*)args); };           \
        return emulator::launch(body, args, blocks, schedule);                                 \
    }                                                                                          \
    static void name##_body(const Args args)
