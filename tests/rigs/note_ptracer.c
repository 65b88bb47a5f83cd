/* Preloaded, it notes each PR_SET_PTRACER as "pid tracer" in the file $PTRACERS, as Yama would. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == 0x59616d61) {
        FILE *notes = fopen(getenv("PTRACERS"), "a");
        fprintf(notes, "%d %ld\n", getpid(), (long)a);
        fclose(notes);
    }
    return syscall(SYS_prctl, option, a, b, c, d);
}
