// Runs a grid on one host thread, a fiber per CUDA thread, and owns the guarded device memory.
//
// The schedule is as lopsided as CUDA allows: blocks run one by one, a warp runs all the way to
// the block's next barrier before another starts, and a lane runs alone up to the warp's next
// operation. Each of the three orders is drawn from the seed. Python calls in holding the GIL.
#include "scheduler.h"

#include "races.h"

#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

// Save the callee-saved registers on this stack, and resume another. No system call.
extern "C" __attribute__((visibility("hidden"))) void emu_switch(void** save, void* resume);
#if defined(__x86_64__)
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
#define FAULT_ADDRESS(context) (context).gregs[REG_RIP]
asm(R"(.text
emu_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#define FAULT_ADDRESS(context) (context).pc
asm(R"(.text
.balign 4
emu_switch:
    sub sp, sp, 160
    stp x19, x20, [sp, 0];  stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
    stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, 0];  ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]
    ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    add sp, sp, 160
    ret
)");
#else
#error "The emulator runs on x86-64 and AArch64."
#endif

namespace emu {

Running running;

namespace {

// As an index this is far out of range, and as a float it swamps any sum.
constexpr unsigned char POISON = 0x7B;
constexpr size_t GUARD_BYTES = 1 << 16;  // a multiple of every page size
constexpr size_t STACK_BYTES = 1 << 17;
constexpr size_t FRONT_BYTES = 64;

struct Span {
    char* start;
    size_t size;
};

// Memory. A buffer ends within 16 bytes of a page that faults; the bytes around it are watched.

struct Allocation {
    size_t size;
    int device;
    Span pages;
};
std::map<char*, Allocation> allocations;

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

Span map_guarded(size_t size) {
    size = round_up(size, sysconf(_SC_PAGESIZE));
    void* all = mmap(nullptr, size + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED) return {};
    char* start = static_cast<char*>(all) + GUARD_BYTES;
    if (mprotect(start, size, PROT_READ | PROT_WRITE) == 0) return {start, size};
    munmap(all, size + 2 * GUARD_BYTES);
    return {};
}

__attribute__((no_sanitize_address)) bool is_poison(const char* start, const char* stop) {
    for (; start < stop; ++start)
        if (*start != char(POISON)) return false;
    return true;
}

// Fibers.

struct Fiber {
    void* saved;
    Site site;
    void* caller;
    Word value;
    Fiber* next;  // the lane after this one, or the scheduler
    unsigned thread;
    const void* stack;
    size_t stack_size;
};
Fiber fibers[MAX_THREADS], scheduler, *current;

void (*entry)(const Span*);
const Span* entry_arguments;
Word random_state;

char message[512];
sigjmp_buf on_failure;
void* fault_instruction;

// Threads may meet at one source line from two instructions. Either they came by different calls,
// which is divergence, or g++ copied the code. The caller tells which from the debug information.
constexpr int MAX_TWINS = 64;
void* (*twins)[2];

Word draw() {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return random_state >> 33;
}

// Visits 0..n-1 from a drawn start, in drawn steps.
struct Shuffled {
    Word n, at, step;
    explicit Shuffled(Word n) : n(n), at(draw() % n), step(draw() % n) {
        while (std::gcd(step, n) != 1) ++step;
    }
    Word next() { return at = (at + step) % n; }
};

void arrive() {
#ifdef __SANITIZE_ADDRESS__
    const void* stack;
    size_t size;
    __sanitizer_finish_switch_fiber(nullptr, &stack, &size);
    if (!scheduler.stack) scheduler.stack = stack, scheduler.stack_size = size;
#endif
}

inline void switch_to(Fiber* to) {
    Fiber* from = current;
    current = to;
    running.thread.x = to->thread;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(nullptr, to->stack, to->stack_size);
    emu_switch(&from->saved, to->saved);
    arrive();
#else
    emu_switch(&from->saved, to->saved);
#endif
}

void fiber_main() {
    arrive();
    for (;;) {
        entry(entry_arguments);
        meet("the kernel's end", 0, EXIT, 0);
    }
}

void reset_fibers(unsigned n_threads) {
    scheduler.stack = nullptr;
    current = &scheduler;
    for (unsigned thread = 0; thread < n_threads; ++thread) {
        Fiber& fiber = fibers[thread];
        if (!fiber.stack) fiber.stack = map_guarded(STACK_BYTES).start;
        if (!fiber.stack) fail("no memory for a stack");
        fiber.stack_size = STACK_BYTES;
        fiber.thread = thread;
        ASAN_UNPOISON_MEMORY_REGION(fiber.stack, STACK_BYTES);
        // Staggered, so that the tops of the stacks do not share cache sets.
        char* top = (char*)fiber.stack + STACK_BYTES - thread % 64 * 320;
        void** frame = reinterpret_cast<void**>(top) - FRAME_WORDS;
        memset(frame, 0, FRAME_WORDS * sizeof(void*));
        frame[RETURN_WORD] = reinterpret_cast<void*>(fiber_main);
        fiber.saved = frame;
    }
}

void note_twins(void* a, void* b) {
    if (a > b) std::swap(a, b);
    for (int i = 0; i < MAX_TWINS; ++i) {
        if (!twins[i][0]) twins[i][0] = a, twins[i][1] = b;
        if (twins[i][0] == a && twins[i][1] == b) return;
    }
    fail("threads met from more than %d pairs of instructions", MAX_TWINS);
}

inline void require_same_site(const Fiber& a, const Fiber& b) {
    const Site &s = a.site, &t = b.site;
    if (s.scope == t.scope && s.line == t.line && (s.file == t.file || !strcmp(s.file, t.file))) {
        if (a.caller != b.caller) note_twins(a.caller, b.caller);
        return;
    }
    fail("divergent %s: thread %u is at %s:%d, but thread %u is at %s:%d",
         s.scope >= WARP_WIDE || t.scope >= WARP_WIDE ? "warp operation" : "barrier", a.thread,
         s.file, s.line, b.thread, t.file, t.line);
}

// Runs a warp to a barrier or to its end, and returns how many of its lanes voted there.
int run_warp(Fiber* lanes) {
    do {
        Word start = draw(), step = draw() | 1;
        Fiber* first = &scheduler;
        for (int i = 0; i < WARP_SIZE; ++i) {
            Fiber* lane = lanes + (start + i * step) % WARP_SIZE;
            lane->next = first;
            first = lane;
        }
        switch_to(first);
        unsigned ballot = 0;
        for (int i = 0; i < WARP_SIZE; ++i) {
            require_same_site(lanes[0], lanes[i]);
            running.lanes[i] = lanes[i].value;
            ballot |= unsigned(lanes[i].value != 0) << i;
        }
        running.ballot = ballot;
        if (lanes[0].site.scope == WARP_BARRIER) races::pass_warp_barrier(lanes[0].thread / WARP_SIZE);
    } while (lanes[0].site.scope >= WARP_WIDE);
    return __builtin_popcount(running.ballot);
}

void run_block(unsigned n_warps) {
    races::start_block();
    do {
        int count = 0;
        Shuffled warps(n_warps);
        for (unsigned i = 0; i < n_warps; ++i) count += run_warp(fibers + warps.next() * WARP_SIZE);
        for (unsigned i = 1; i < n_warps; ++i) require_same_site(fibers[0], fibers[i * WARP_SIZE]);
        running.count = count;
        races::pass_barrier();
    } while (fibers[0].site.scope != EXIT);
}

// Pointers may lie anywhere in a struct, so every word of every argument is looked up.
void check_buffers(const Span* arguments, int n_arguments, int device) {
    for (int i = 0; i < n_arguments; ++i) {
        for (size_t at = 0; at + sizeof(char*) <= arguments[i].size; at += sizeof(char*)) {
            char* word;
            memcpy(&word, arguments[i].start + at, sizeof word);
            auto after = allocations.upper_bound(word);
            if (after == allocations.begin()) continue;
            auto& [start, buffer] = *--after;
            if (word > start + buffer.size) continue;
            if (buffer.device != device)
                fail("argument %d points into device %d, not %d", i, buffer.device, device);
            char* stop = buffer.pages.start + buffer.pages.size;
            if (!is_poison(start - FRONT_BYTES, start) || !is_poison(start + buffer.size, stop))
                fail("out of bounds: a write beside the %zu bytes of argument %d", buffer.size, i);
        }
    }
}

// Faults become failures of the launch.

constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
struct sigaction former_actions[NSIG];
stack_t former_signal_stack;
pid_t launching_thread;

void on_fault(int signal, siginfo_t* info, void* context) {
    if (gettid() != launching_thread) {  // not ours: fault again, under the former handler
        sigaction(signal, &former_actions[signal], nullptr);
        return;
    }
    fault_instruction = (void*)FAULT_ADDRESS(static_cast<ucontext_t*>(context)->uc_mcontext);
    if (signal == SIGFPE) fail("integer division by zero");
    if (signal == SIGILL || signal == SIGTRAP)
        fail("out of bounds of a fixed-size array, or a misaligned access");
    fail("out of bounds: access to the address %p", info->si_addr);
}

void catch_faults() {
    static char stack[1 << 16];
    stack_t signal_stack{stack, 0, sizeof stack};
    sigaltstack(&signal_stack, &former_signal_stack);
    launching_thread = gettid();
    struct sigaction action {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : FAULTS) sigaction(signal, &action, &former_actions[signal]);
}

void release_faults() {
    for (int signal : FAULTS) sigaction(signal, &former_actions[signal], nullptr);
    sigaltstack(&former_signal_stack, nullptr);
}

}  // namespace

__attribute__((noinline)) void meet(const char* file, int line, Scope scope, Word value) {
    current->caller = __builtin_return_address(0);
    current->site = {file, line, scope};
    current->value = value;
    switch_to(current->next);
}

void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf(message, sizeof message / 2, format, values);
    va_end(values);
    if (current != &scheduler) {
        snprintf(message + strnlen(message, length), sizeof message / 2,
                 " (block %u, %u; thread %u)", running.block.x, running.block.y, running.thread.x);
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_start_switch_fiber(nullptr, scheduler.stack, scheduler.stack_size);
        __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
#endif
    }
    siglongjmp(on_failure, 1);
}

extern "C" char* emu_allocate(size_t size, int device) {
    Span pages = map_guarded(FRONT_BYTES + round_up(size, 16));
    if (!pages.start) return nullptr;
    memset(pages.start, POISON, pages.size);
    char* start = pages.start + pages.size - round_up(size, 16);
    ASAN_POISON_MEMORY_REGION(pages.start, pages.size);
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    allocations[start] = {size, device, pages};
    return start;
}

extern "C" void emu_free(char* start) {
    Span pages = allocations.extract(start).mapped().pages;
    ASAN_UNPOISON_MEMORY_REGION(pages.start, pages.size);
    munmap(pages.start - GUARD_BYTES, pages.size + 2 * GUARD_BYTES);
}

// Returns null, or what went wrong; `fault` then gets the instruction that faulted, if one did.
extern "C" const char* emu_launch(void (*kernel)(const Span*), const Span* arguments,
                                  int n_arguments, const Span* shared, int n_shared,
                                  unsigned grid_x, unsigned grid_y, unsigned n_threads, int device,
                                  Word seed, void** fault, void* (*zeroed_twins)[2]) {
    twins = zeroed_twins;
    entry = kernel;
    entry_arguments = arguments;
    random_state = seed;
    fault_instruction = nullptr;
    running = {{}, {}, {n_threads, 1, 1}, {grid_x, grid_y, 1}};
    races::start_launch();
    for (auto& [start, buffer] : allocations) races::watch(start, buffer.size, false);
    for (int i = 0; i < n_shared; ++i) races::watch(shared[i].start, shared[i].size, true);
    catch_faults();
    if (sigsetjmp(on_failure, 0)) {
        release_faults();
        *fault = fault_instruction ? fault_instruction : races::instruction;
        return message;
    }
    reset_fibers(n_threads);
    Shuffled blocks(Word(grid_x) * grid_y);
    for (Word i = 0; i < blocks.n; ++i) {
        Word block = blocks.next();
        running.block = {unsigned(block % grid_x), unsigned(block / grid_x), 0};
        for (int j = 0; j < n_shared; ++j) memset(shared[j].start, POISON, shared[j].size);
        run_block(n_threads / WARP_SIZE);
    }
    check_buffers(arguments, n_arguments, device);
    release_faults();
    return nullptr;
}

}  // namespace emu
