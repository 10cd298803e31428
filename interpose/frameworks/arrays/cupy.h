/* Hooks CuPy's memory pools while `import cupy` runs. */
#pragma once

/* Call before each dlsym of a name that starts with "PyInit_", in a library. Any thread may call,
 * with no lock held. Does nothing in a process that doesn't import CuPy. */
void cupy_note_import(void *library, const char *name);
