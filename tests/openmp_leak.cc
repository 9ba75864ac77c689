// On Intel CPUs, LLVM's OpenMP library leaks 104 bytes when it first reads their topology. Without
// frame pointers, its allocator is all that LeakSanitizer sees of that call.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): LeakSanitizer's name.
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate_align"; }
