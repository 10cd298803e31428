/* Our dlsym, which hands out wrappers for the driver's functions. Any thread may call, before
 * constructors have run too. */
#pragma once

/* The dlsym that the program would have had without us. RTLD_NEXT means after this library. */
void *lookup_next(void *handle, const char *name);

/* What `library` itself defines, whatever another preload's dlsym would hand out instead. */
void *lookup_unwrapped(void *library, const char *name);
