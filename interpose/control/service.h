/* The service thread. Each process that makes a context has one: it releases idle memory and
 * answers on the control socket. Any thread may call, with no lock held. */
#pragma once

/* Before a context is made on the device. Starting a thread can take the dynamic loader's lock. */
void service_start(int device);

/* After a context is made, so that the thread stops before the driver's own exit handlers run. */
void service_stop_at_exit(void);

void service_atfork_child(void);
