/* The jobs that make_trace can write. Call one, between job_begin and job_end. */
#pragma once

#include <stdint.h>

/* A transformer trains on batches of varying length. One line leaks 512 bytes a step. */
void shape_training(uint64_t events);
/* The same, with its layers spread over eight devices. */
void shape_devices(uint64_t events);

/* Each of the rest has very many of one thing. */
void shape_stacks(uint64_t count);     /* each with a line of its own, and native frames */
void shape_deep(uint64_t count);       /* stacks with as many frames as a trace allows */
void shape_live(uint64_t count);       /* a program's own blocks, all live at once */
void shape_steps(uint64_t count);      /* marked, and each in a scope of its own */
void shape_failures(uint64_t count);   /* that the program gets over, with 10^4 tensors live */
void shape_summaries(uint64_t count);  /* in each of which 1,000 of 10^4 stacks changed */
void shape_libraries(uint64_t count);  /* native and not on this machine, with a stack each */
void shape_segments(uint64_t count);   /* whose tensors, of up to 4 MiB, come and go at random */
void shape_crowded(uint64_t count);    /* up to 3,000 tensors; half leave holes in a full device */
void shape_long_steps(uint64_t count); /* activations in each of six equal steps */
