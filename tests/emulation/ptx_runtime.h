/* What the C that ptx.py writes is compiled with. */
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef int8_t s8; typedef int16_t s16; typedef int32_t s32; typedef int64_t s64;
typedef unsigned __int128 u128; typedef __int128 s128;
typedef _Float16 f16; typedef float f32; typedef double f64;
typedef union {
    u64 u64; u32 u32; u16 u16; u8 u8; s64 s64; s32 s32; s16 s16; s8 s8; f64 f64; f32 f32; f16 f16;
} Register;

static char *words;
static int tid, ntid, ctaid, nctaid, misaligned;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define FMA(a, b, c) _Generic(a, f32: fmaf, default: fma)(a, b, c)
#define AT(type, address, count) ((type *)aligned(address, count * sizeof(type)))
/* A bare name is a register of inline assembly, or else stands for its address. */
#define VALUE(name, type) \
    (*(type *)_Generic(name, Register: &name, default: &(const void *){_Generic(name, Register: 0, default: name)}))
#define LIMITS_s32 INT32_MIN, INT32_MAX
#define LIMITS_s64 INT64_MIN, INT64_MAX
#define LIMITS_u32 0, UINT32_MAX
#define LIMITS_u64 0, UINT64_MAX

static u64 aligned(u64 address, u64 size) {
    misaligned |= address % size != 0;
    return address;
}

static s128 saturated(f64 value, s128 low, s128 high) {
    return isnan(value) ? 0 : value <= low ? low : value >= high ? high : (s128)value;
}

static u64 insert(u64 field, u64 base, int at, int length) {
    u64 mask = (((u128)1 << length) - 1) << at;
    return (base & ~mask) | (field << at & mask);
}

static u32 permute(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int k = 0; k < 4; k++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * k;
    }
    return result;
}

enum { MAX_THREADS = 1024, STACK = 1 << 20 };
static ucontext_t scheduler, contexts[MAX_THREADS];
static int waiting[MAX_THREADS];
static void thread(void);

static void barrier(void) {
    waiting[tid] = 1;
    swapcontext(&contexts[tid], &scheduler);
}

static void take_turns(void) {
    char *stacks = malloc((size_t)ntid * STACK);
    for (int k = 0; k < ntid; k++) {
        getcontext(&contexts[k]);
        contexts[k].uc_stack = (stack_t){.ss_sp = stacks + (size_t)k * STACK, .ss_size = STACK};
        contexts[k].uc_link = &scheduler;
        makecontext(&contexts[k], thread, 0);
        waiting[k] = 1;
    }
    for (int any = 1; any;)
        for (any = tid = 0; tid < ntid; tid++)
            if (waiting[tid]) {
                waiting[tid] = 0, any = 1;
                swapcontext(&scheduler, &contexts[tid]);
            }
    free(stacks);
}

int run(char *arguments, int first, int blocks, int threads, int has_barrier) {
    words = arguments, nctaid = blocks, ntid = threads, misaligned = 0;
    for (ctaid = first; ctaid < blocks; ctaid++)
        if (has_barrier) take_turns();
        else for (tid = 0; tid < ntid; tid++) thread();
    return misaligned;
}
