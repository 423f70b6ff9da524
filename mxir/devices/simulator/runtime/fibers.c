// Switching between the stacks of lanes. swapcontext would make a system call each time.
#include "simulator.h"

void enter_fiber(void);

#if defined(__x86_64__)

// The frame holds r15, r14, r13, r12, rbx, rbp and the return address.
enum { FRAME_WORDS = 7, ENTRY_WORD = 2, LANE_WORD = 3, RETURN_WORD = 6 };

__attribute__((naked)) void switch_fiber(void **save, void *resume) {
  __asm__("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
          "mov %rsp, (%rdi); mov %rsi, %rsp;"
          "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

__attribute__((naked)) void enter_fiber(void) { __asm__("mov %r12, %rdi; call *%r13"); }

#elif defined(__aarch64__)

// The frame holds x19 to x30, then d8 to d15.
enum { FRAME_WORDS = 20, ENTRY_WORD = 0, LANE_WORD = 1, RETURN_WORD = 11 };

__attribute__((naked)) void switch_fiber(void **save, void *resume) {
  __asm__("stp x19, x20, [sp, -160]!\n stp x21, x22, [sp, 16]\n stp x23, x24, [sp, 32]\n"
          "stp x25, x26, [sp, 48]\n stp x27, x28, [sp, 64]\n stp x29, x30, [sp, 80]\n"
          "stp d8, d9, [sp, 96]\n stp d10, d11, [sp, 112]\n"
          "stp d12, d13, [sp, 128]\n stp d14, d15, [sp, 144]\n"
          "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
          "ldp d14, d15, [sp, 144]\n ldp d12, d13, [sp, 128]\n"
          "ldp d10, d11, [sp, 112]\n ldp d8, d9, [sp, 96]\n"
          "ldp x29, x30, [sp, 80]\n ldp x27, x28, [sp, 64]\n ldp x25, x26, [sp, 48]\n"
          "ldp x23, x24, [sp, 32]\n ldp x21, x22, [sp, 16]\n ldp x19, x20, [sp], 160\n ret");
}

__attribute__((naked)) void enter_fiber(void) { __asm__("mov x0, x20\n blr x19"); }

#else
#error "the simulator runs on x86-64 and AArch64"
#endif

// `entry` must never return.
void start_fiber(struct lane *lane, uint8_t *stack_top, void (*entry)(struct lane *)) {
  void **frame = (void **)stack_top - FRAME_WORDS;
  frame[ENTRY_WORD] = (void *)entry;
  frame[LANE_WORD] = lane;
  frame[RETURN_WORD] = (void *)enter_fiber;
  lane->stack_pointer = frame;
}
