// Fibres for the stand-in GPUs, on x86-64. One source of a library includes this.
#pragma once

#include <cstddef>

/// Saves the stack pointer in `from`, and goes on where `to` was saved.
extern "C" void switch_fibre(void** from, void* to);
asm(R"(
  .text
  .hidden switch_fibre
switch_fibre:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

inline constexpr unsigned kMostFibres = 1024;

/// What to switch to, for fibre `index` to begin in `run`, which must not return.
inline void* new_fibre(unsigned index, void (*run)()) {
  // Not a power of two, so that the stacks' tops fall in different sets of the cache.
  constexpr std::size_t kStackBytes = (128 << 10) + 1088;
  static char* const stacks = new char[kMostFibres * kStackBytes];
  // Six registers, the address to return to, and a word that aligns the stack as a call would.
  auto* const top = reinterpret_cast<void**>(stacks + (index + 1) * kStackBytes) - 8;
  top[6] = reinterpret_cast<void*>(run);
  return top;
}
