// What the kernels assume of their compiler. NVRTC has no standard headers, and the emulator defines
// the macros in its own way.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef __int128 i128;

#ifndef KERNEL
#define KERNEL(name, Args) extern "C" __global__ void __launch_bounds__(THREADS) name(const Args args)
// With few enough registers that this many blocks share a multiprocessor. Left to itself, the assembler spills to fit more.
#define CROWDED_KERNEL(name, Args, blocks) \
    extern "C" __global__ void __launch_bounds__(THREADS, blocks) name(const Args args)
// For one whose launches on different lanes change the same memory.
#define SHARING_KERNEL CROWDED_KERNEL
#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define PREFETCH(address) asm volatile("prefetch.L1 [%0];" ::"l"(address))
#endif
