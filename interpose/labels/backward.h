/* Gives a tensor of the backward pass the nn.Module of its forward operator. Autograd numbers its
 * nodes as the forward pass makes them; the module of each number is kept in a ring, and looked up
 * when the engine runs that node. Any thread may call. Takes no lock of its own, and no GIL. */
#pragma once

#include "interpose/frameworks/abi/torch.h"

/* A node is being made in `module`, or in none. `thread` is PyTorch's number for this one. */
void backward_note_node(uint64_t sequence_number, uint64_t thread, uint32_t module);

/* The calling thread is about to run the node. */
void backward_note_run(const struct torch_node_fields *node);

/* Of the node that the thread ran last; 0 if that isn't known. */
uint32_t backward_module(void);

void backward_atfork_child(void);
