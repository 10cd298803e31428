#include "trace/read/progress.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

#define QUIET_NS (500 * NS_PER_MS) /* a quicker read shows nothing */
#define REDRAW_NS (100 * NS_PER_MS)
#define ERASE_LINE "\r\033[K"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct progress {
    bool wanted, shown;
    uint64_t total_bytes, read_bytes;
    uint64_t draw_at_ns;
} progress;

void progress_begin(uint64_t total_bytes)
{
    pthread_mutex_lock(&lock);
    progress = (struct progress){.wanted = isatty(STDERR_FILENO),
                                 .total_bytes = total_bytes,
                                 .draw_at_ns = clock_coarse_ns() + QUIET_NS};
    pthread_mutex_unlock(&lock);
}

/* A second pass, or a growing file, goes past the total. */
static void draw(void)
{
    if (progress.read_bytes < progress.total_bytes)
        fprintf(stderr, ERASE_LINE "reading: %d%% of %s",
                (int)(100.0 * (double)progress.read_bytes / (double)progress.total_bytes),
                format_size(progress.total_bytes).text);
    else
        fprintf(stderr, ERASE_LINE "reading: %s", format_size(progress.read_bytes).text);
    progress.shown = true;
    progress.draw_at_ns = clock_coarse_ns() + REDRAW_NS;
}

void progress_add(uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    progress.read_bytes += bytes;
    if (progress.wanted && clock_coarse_ns() >= progress.draw_at_ns)
        draw();
    pthread_mutex_unlock(&lock);
}

void progress_end(void)
{
    pthread_mutex_lock(&lock);
    if (progress.shown)
        fputs(ERASE_LINE, stderr);
    progress.wanted = progress.shown = false;
    pthread_mutex_unlock(&lock);
}
