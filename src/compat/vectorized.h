/*
 * vectorized.h
 *	  Wider instructions, where the compiler and the CPU have them.
 */
#ifndef STREAMWIN_VECTORIZED_H
#define STREAMWIN_VECTORIZED_H

/*
 * For a function that is mostly a loop over a batch.  It is compiled
 * once per instruction set, and the loader picks the best that the CPU can run.
 */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && \
	!defined(__SANITIZE_ADDRESS__)
#define VECTORIZED \
	__attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", \
								 "default")))
#else
#define VECTORIZED
#endif

/* For a loop that follows pointers, and does so little that counting shows. */
#define UNROLLED _Pragma("GCC unroll 4")

#endif /* STREAMWIN_VECTORIZED_H */
