/* Hooks tsl::BFCAllocator, the cache of JAX and of TensorFlow, in its vtables. */
#pragma once

/* Hooks each of their libraries that has been loaded since the last call. Both call cuInit before
 * they make an allocator. Any thread of the program may call, with no lock held: this uses the
 * dynamic loader. */
void bfc_hook_new_libraries(void);
