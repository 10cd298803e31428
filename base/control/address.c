#include "base/control/address.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "mempool/"

socklen_t control_socket_name(const struct control_address *address, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *at = name->sun_path + 1;
    at += sprintf(at, PREFIX "%u/%u/%u/%" PRIx64 "/", address->uid, address->pid_namespace,
                  address->pid, address->token);
    for (size_t i = 0; i < GPU_UUID_BYTES; i++)
        at += sprintf(at, "%02x", address->gpu[i]);
    return (socklen_t)(at - (char *)name);
}

/* Reads the number that follows the separator at `*at`. */
static uint64_t next_number(char **at, int base)
{
    return **at == '/' ? strtoull(*at + 1, at, base) : 0;
}

/* Anyone can bind any name, so only one that formats back to the same text counts. */
static bool parse_name(char *text, struct control_address *address)
{
    enum { DECIMAL = 10, HEXADECIMAL = 16 };
    char *at = text + strlen(PREFIX) - 1;
    address->uid = next_number(&at, DECIMAL);
    address->pid_namespace = next_number(&at, DECIMAL);
    address->pid = next_number(&at, DECIMAL);
    address->token = next_number(&at, HEXADECIMAL);
    if (strlen(at) != 1 + 2 * GPU_UUID_BYTES)
        return false;
    for (size_t i = 0; i < GPU_UUID_BYTES; i++)
        address->gpu[i] = strtoul((char[]){at[1 + 2 * i], at[2 + 2 * i], 0}, NULL, HEXADECIMAL);
    struct sockaddr_un name;
    control_socket_name(address, &name);
    return strcmp(name.sun_path + 1, text) == 0;
}

/* Accepted connections are listed under the listener's name too, but without its flag. */
static bool parse_line(char *line, struct control_address *address)
{
    line[strcspn(line, "\n")] = '\0';
    char *name = strstr(line, " @" PREFIX);
    return name && strstr(line, " 00010000 0005 ") && parse_name(name + 2, address);
}

size_t control_list(struct control_address **out)
{
    size_t count = 0;
    *out = NULL;
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        return 0;
    char line[256];
    for (struct control_address address; fgets(line, sizeof line, table);) {
        if (!parse_line(line, &address) || !control_allows(geteuid(), address.uid))
            continue;
        struct control_address *longer = realloc(*out, (count + 1) * sizeof address);
        if (!longer)
            break;
        *out = longer;
        longer[count++] = address;
    }
    fclose(table);
    return count;
}

uint32_t control_pid_namespace(uint32_t pid)
{
    char path[32] = "/proc/self/ns/pid";
    if (pid)
        snprintf(path, sizeof path, "/proc/%u/ns/pid", pid);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}
