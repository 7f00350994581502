// Runs the threads of a kernel as coroutines, which switch at __syncthreads.
#include <setjmp.h>
#include <ucontext.h>

struct Index { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

const int MAX_THREADS = 256;
const int STACK_BYTES = 1 << 18;
static char stacks[MAX_THREADS][STACK_BYTES];
static jmp_buf scheduler_context, thread_contexts[MAX_THREADS];
static bool has_returned[MAX_THREADS];
static void (*kernel)(long long*, long long);
static long long arguments[2];

extern "C" void __syncthreads() {
  if (!_setjmp(thread_contexts[threadIdx.x])) _longjmp(scheduler_context, 1);
}

static void run_thread() {
  for (;;) {
    __syncthreads();
    kernel((long long*)arguments[0], arguments[1]);
    has_returned[threadIdx.x] = true;
  }
}

__attribute__((constructor)) static void create_threads() {
  for (threadIdx.x = 0; threadIdx.x < MAX_THREADS; threadIdx.x++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK_BYTES};
    makecontext(&context, run_thread, 0);
    if (!_setjmp(scheduler_context)) setcontext(&context);
  }
}

static bool draw_random_bit() {
  static unsigned state = 1;
  state = state * 1103515245 + 12345;
  return state >> 16 & 1;
}

// Returns the number of barriers that only some threads of a block reached. The order of the blocks and of the threads
// is random, to expose data races.
extern "C" int launch_kernel(
    decltype(kernel) function, unsigned block_count, unsigned thread_count, long long first, long long second) {
  kernel = function;
  arguments[0] = first;
  arguments[1] = second;
  gridDim.x = block_count;
  blockDim.x = thread_count;
  // These are static, because locals are indeterminate after a longjmp.
  static unsigned running_count, divergence_count, block, i;
  static bool reverses_blocks, reverses_threads;
  reverses_blocks = draw_random_bit();
  for (divergence_count = block = 0; block < block_count; block++) {
    blockIdx.x = reverses_blocks ? block_count - 1 - block : block;
    for (i = 0; i < thread_count; i++) has_returned[i] = false;
    do {
      reverses_threads = draw_random_bit();
      for (running_count = i = 0; i < thread_count; i++) {
        threadIdx.x = reverses_threads ? thread_count - 1 - i : i;
        if (!has_returned[threadIdx.x] && !_setjmp(scheduler_context)) _longjmp(thread_contexts[threadIdx.x], 1);
        running_count += !has_returned[threadIdx.x];
      }
      divergence_count += running_count && running_count < thread_count;
    } while (running_count);
  }
  return divergence_count;
}
