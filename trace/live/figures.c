#include "trace/live/figures.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "trace/live/lines.h"
#include "trace/text.h"

/* "python" would say nothing, so for that it is the script or the module. */
static const char *program_of(const struct process_info *process)
{
    const char *executable = process->argc ? basename(process->argv[0]) : "";
    for (uint32_t i = 1; fnmatch("python*", executable, 0) == 0 && i < process->argc; i++) {
        const char *word = process->argv[i], *before = process->argv[i - 1];
        if (strcmp(word, "-c") == 0)
            break;
        if (*word != '-' && fnmatch("-[WX]", before, 0) != 0)
            return basename(word);
    }
    return executable;
}

static void describe_process(const struct catalog *catalog, int device, struct live_totals *totals)
{
    const struct process_info *process = catalog->process;
    const struct device_info *gpu = catalog_device(catalog, device);
    const struct named_text *notice = catalog_get(catalog, TABLE_NOTICE, 1);
    text_copy(totals->program, sizeof totals->program, program_of(process));
    text_copy(totals->gpu_name, sizeof totals->gpu_name, gpu->name);
    text_copy(totals->notice, sizeof totals->notice, notice->text);
    char *end = totals->command, *limit = end + sizeof totals->command;
    for (uint32_t i = 0; i < process->argc && end < limit; i++) {
        if (i)
            end[-1] = ' ';
        end += text_copy(end, limit - end, i ? process->argv[i] : basename(process->argv[0]));
    }
    totals->rank = process->rank;
    totals->capacity_bytes =
        min_u64(gpu->total_bytes, process->limit_bytes ? process->limit_bytes : UINT64_MAX);
}

static uint64_t in_use_bytes(const struct account *account)
{
    return account->bytes[account_main_level(account)];
}

static void add_device(const struct floors *floors, const struct ledger *ledger,
                       const struct account *account, struct live_totals *totals)
{
    const struct account_floors *of = floors_of_account(floors, account->index);
    totals->failures = account->failures - account->retries;
    totals->retries = account->retries;
    totals->in_use_bytes = in_use_bytes(account);
    totals->peak_bytes = account_main_peak(account);
    totals->breakdown = breakdown_now(ledger, account);
    totals->floors[LIVE_FLOOR_IN_USE] = floors_in_parts(floors, &of->in_use);
    totals->floors[LIVE_FLOOR_TOTAL] = floors_in_parts(floors, &of->total);
    memcpy(totals->history_bytes, of->in_use.past_bytes, sizeof totals->history_bytes);
}

/* Their cost follows the live blocks, so with very many they are worked out less often. */
static struct category_split categories_of(struct live_watch *watch, struct labeller *labeller,
                                           const struct ledger *ledger,
                                           const struct catalog *catalog,
                                           const struct account *account, uint64_t t_ns)
{
    enum { BLOCKS_PER_S = 20000 };
    __auto_type known = &watch->categories[account->device];
    if (labeller && t_ns >= known->due_ns) {
        known->split = labeller_split_now(labeller, ledger, catalog, account);
        uint64_t blocks = 0;
        for (enum category each = 0; each < CATEGORIES; each++)
            blocks += known->split.of[each].count;
        known->due_ns = t_ns + blocks / BLOCKS_PER_S * NS_PER_S;
    }
    return known->split;
}

void live_tick(struct live_watch *watch, const struct ledger *ledger, const struct catalog *catalog,
               uint64_t t_ns)
{
    floors_tick(&watch->floors, ledger, t_ns);
    live_look_up_lines(watch, ledger, catalog);
}

struct live_figures *live_figures_of(struct live_watch *watch, const struct oom_watch *oom,
                                     const struct ledger *ledger, const struct catalog *catalog,
                                     int device, uint64_t t_ns)
{
    struct live_figures *figures = calloc(1, sizeof *figures);
    if (!figures)
        return NULL;
    const struct floors *floors = &watch->floors;
    struct live_totals *totals = &figures->totals;
    figures->layout = LIVE_LAYOUT;
    describe_process(catalog, device, totals);
    totals->unseen_arrays = unseen_arrays(ledger, catalog);
    totals->steps = ledger->steps;
    totals->compared_ns = floors_compared_ns(floors);
    totals->interval_ns = floors_interval_ns(floors);
    totals->intervals = floors->count;
    for (uint32_t i = 0; i < ledger->account_count; i++) {
        const struct account *account = ledger->accounts[i];
        if (account->memory == MEMORY_DEVICE && account->device == device) {
            add_device(floors, ledger, account, totals);
            totals->categories =
                categories_of(watch, oom->labeller, ledger, catalog, account, t_ns);
        } else if (account->memory == MEMORY_PINNED || account->memory == MEMORY_MANAGED) {
            *(account->memory == MEMORY_PINNED ? &totals->pinned_bytes : &totals->managed_bytes) +=
                in_use_bytes(account);
            struct floor_parts floor =
                floors_in_parts(floors, &floors_of_account(floors, i)->in_use);
            floor_parts_add(&totals->floors[LIVE_FLOOR_PINNED], &floor);
        }
    }
    if (live_pick_lines(watch, &oom->trends, ledger, catalog, device, figures))
        return figures;
    free(figures);
    return NULL;
}
