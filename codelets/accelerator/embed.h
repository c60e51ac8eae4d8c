/* Puts a file of the build folder into the program. */
#ifndef SW_CODELETS_ACCELERATOR_EMBED_H
#define SW_CODELETS_ACCELERATOR_EMBED_H

/* `name` is the file's bytes, with a zero after them. */
#define SW_EMBED(name, path)                                                                                 \
    __asm__(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection");     \
    extern const char name[] __attribute__((visibility("hidden"))) /* NOLINT(bugprone-macro-parentheses) */

#endif
