// Runs CUDA source on the processor. The threads of a block are coroutines, which take turns from barrier to barrier.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#define __device__
#define __global__
#define __noinline__
#define __constant__ const
#define __grid_constant__
#define __shared__ static
#define __launch_bounds__(...)
using std::max, std::min;

struct int4 { int x, y, z, w; };
struct float2 { float x, y; };
struct double2 { double x, y; };
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;

template <class Value>
Value __ldg(const Value* address) { return *address; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __double2hiint(double x) { return std::bit_cast<uint64_t>(x) >> 32; }
inline int __double2loint(double x) { return std::bit_cast<uint64_t>(x); }
inline double __hiloint2double(uint32_t high, uint32_t low) { return std::bit_cast<double>(uint64_t(high) << 32 | low); }

static ucontext_t scheduler, *running;
static bool is_waiting;

inline void __syncthreads() {
    is_waiting = true;
    swapcontext(running, &scheduler);
}

// Every thread of a block takes part in each of our shuffles, so barriers can stand for a warp's lockstep.
template <class Value>
Value __shfl_sync(unsigned, Value value, int lane) {
    static Value values[1024];
    int number = threadIdx.y * blockDim.x + threadIdx.x;
    values[number] = value;
    __syncthreads();
    value = values[number / 32 * 32 + lane % 32];
    __syncthreads();
    return value;
}

// Returns false if the threads of a block did not all reach the same barriers.
template <class Arguments>
bool emulate(void (*kernel)(Arguments), const Arguments* arguments, int blocks, int columns, int rows) {
    constexpr int STACK = 1 << 16;
    static char stacks[1024][STACK];
    static void (*current)(Arguments);
    static const Arguments* given;
    blockDim = {unsigned(columns), unsigned(rows)};
    current = kernel;
    given = arguments;
    std::vector<ucontext_t> threads(columns * rows);
    for (int block = blocks - 1; block >= 0; block--) {  // backwards, as nothing may rely on their order
        blockIdx.x = block;
        for (int i = 0; i < columns * rows; i++) {
            getcontext(&threads[i]);
            threads[i].uc_stack = {stacks[i], 0, STACK};
            threads[i].uc_link = &scheduler;
            makecontext(&threads[i], [] { current(*given); }, 0);
        }
        for (int waiting = 1; waiting;) {
            waiting = 0;
            for (int i = 0; i < columns * rows; i++) {
                threadIdx = {unsigned(i % columns), unsigned(i / columns)};
                is_waiting = false;
                swapcontext(&scheduler, running = &threads[i]);
                waiting += is_waiting;
            }
            if (waiting % (columns * rows)) return false;
        }
    }
    return true;
}
