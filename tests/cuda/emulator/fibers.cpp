// The threads of one block, as fibers. Launches hold Python's GIL, so they never overlap.
#include <ucontext.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "cuda_runtime.h"

std::int64_t emulator_budget = INT64_MAX;

namespace emulator {
namespace {

constexpr unsigned most_threads = 1024, warp_size = 32;
constexpr std::size_t stack_bytes = 128 * 1024, plain_shared_limit = 48 * 1024;

constexpr int switch_cost = 4, launch_cost = 20000;

enum class Stop { end, shuffle, barrier };

using Context = void* [5];

struct Fiber {
    Context context;
    Stop stop;
    std::unique_ptr<char[]> stack;
};

Fiber fibers[most_threads];
Context scheduler;
const std::function<void()>* body;
std::map<const void*, std::size_t> allowed_shared;
bool backward;

// A lane may offer its next value before another has taken its last, so there are two sets.
std::uint64_t offered[2][warp_size];
unsigned turn;

// These builtins switch without a system call, unlike swapcontext.
// `noipa` keeps callers from assuming that any scratch register survives.
__attribute__((noipa, no_sanitize_address)) void jump(Context to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize_address)) void switch_context(Context from, Context to) {
    if (__builtin_setjmp(from) == 0) jump(to);
}

void pause(Stop stop) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.stop = stop;
    switch_context(fiber.context, scheduler);
}

void serve() {
    for (;;) {
        pause(Stop::end);
        (*body)();
    }
}

// Leaves the fiber waiting for a kernel, and abandons any that it was running.
__attribute__((noipa)) void start(unsigned thread) {
    static ucontext_t context;
    Fiber& fiber = fibers[threadIdx.x = thread];
    // Stacks of one size would compete for the same sets of the cache.
    const std::size_t size = stack_bytes + 64 * thread;
    fiber.stack.reset(new char[size]);
    getcontext(&context);
    context.uc_stack = {fiber.stack.get(), 0, size};
    makecontext(&context, serve, 0);
    if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

unsigned in_order(unsigned index, unsigned count) { return backward ? count - 1 - index : index; }

// Runs a warp to its next barrier or its end. False if its lanes did not stop alike.
bool run_warp(unsigned first) {
    do {
        turn ^= 1;
        for (unsigned lane = 0; lane < warp_size; ++lane) {
            threadIdx.x = first + in_order(lane, warp_size);
            switch_context(scheduler, fibers[threadIdx.x].context);
        }
        for (unsigned lane = 1; lane < warp_size; ++lane)
            if (fibers[first + lane].stop != fibers[first].stop) return false;
        if ((emulator_budget -= switch_cost * warp_size) < 0)
            throw std::overflow_error("too large to emulate");
    } while (fibers[first].stop == Stop::shuffle);
    return true;
}

bool run_block() {
    const unsigned warps = blockDim.x / warp_size;
    do {
        for (unsigned warp = 0; warp < warps; ++warp)
            if (!run_warp(in_order(warp, warps) * warp_size)) return false;
        for (unsigned warp = 1; warp < warps; ++warp)
            if (fibers[warp * warp_size].stop != fibers[0].stop) return false;
    } while (fibers[0].stop == Stop::barrier);
    return true;
}

}  // namespace

void allow_shared(const void* kernel, std::size_t bytes) { allowed_shared[kernel] = bytes; }

cudaError_t run(const cudaLaunchConfig_t& config, const void* kernel,
                const std::function<void()>& thread) {
    const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
    if (blocks == 0 || threads == 0 || threads > most_threads || threads % warp_size != 0 ||
        config.dynamicSmemBytes > std::max(plain_shared_limit, allowed_shared[kernel]))
        return cudaErrorInvalidConfiguration;
    emulator_budget -= launch_cost;
    for (unsigned i = 0; i < threads; ++i)
        if (!fibers[i].stack || fibers[i].stop != Stop::end) start(i);
    std::vector<unsigned char> memory(config.dynamicSmemBytes);
    body = &thread, blockDim = threads, shared_memory = memory.data();
    static unsigned launches;
    const bool last_first = ++launches % 3 == 0;
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx = last_first ? blocks - 1 - block : block;
        backward = !backward;
        // As NaN, or as an index far out of range.
        std::fill(memory.begin(), memory.end(), 0xff);
        if (!run_block()) return cudaErrorLaunchFailure;
    }
    return cudaSuccess;
}

std::uint64_t shuffle(std::uint64_t bits, unsigned lane) {
    std::uint64_t* values = offered[turn];
    values[threadIdx.x % warp_size] = bits;
    pause(Stop::shuffle);
    return values[lane];
}

}  // namespace emulator

void __syncthreads() { emulator::pause(emulator::Stop::barrier); }
