/* Finds a call's slot while its library is half loaded, as NCCL's thread may while another imports
 * a module. It must still resolve to NCCL: the PLT's stub would overwrite our hook at its first
 * use. Run as `resolve half_loaded.so`. */
#include <dlfcn.h>
#include <signal.h>
#include <string.h>

#include "interpose/cuda/driver/next.h"
#include "interpose/patch/bindings.h"
#include "tests/shim/swap/nccl/fake.h"

static struct binding found;

void *lookup_next(void *handle, const char *name)
{
    return dlsym(handle, name);
}

void *lookup_unwrapped(void *handle, const char *name)
{
    return dlsym(handle, name);
}

static void keep(const struct binding *binding, void *data)
{
    (void)data;
    if (strstr(binding->file.path, "half_loaded"))
        found = *binding;
}

static void search(int number)
{
    (void)number;
    bindings_visit("ncclSend", keep, NULL);
}

int main(int argc, char **argv)
{
    assert(argc == 2);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = search}, NULL);
    void *library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
    assert(library && found.is_call);
    assert(binding_resolve(&found) == dlsym(library, "ncclSend"));
    return 0;
}
