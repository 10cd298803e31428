/* The two CSV files: events, and lifetimes in the form that `mempool plan` reads. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/export/export.h"
#include "tools/output/cell.h"
#include "tools/output/text.h"
#include "tools/plan/from_trace.h"
#include "tools/runs/lines.h"
#include "trace/format/format.h"
#include "trace/format/put_fields.h"

struct events {
    const struct export *export;
    FILE *file;
    bool is_terminal;
    /* Of the process being read. Each name is quoted once, since rows number millions. */
    char *process;
    struct addr_map stacks, scopes; /* id to char * */
};

/* The cells of a row between the process and the line: numbers and our own words. */
enum { MIDDLE_BYTES = 18 * VALUE_BYTES };

static char *cell_of(const struct events *events, const char *name)
{
    char *safe = events->is_terminal ? text_safe(name) : NULL, *cell;
    size_t size;
    FILE *memory = must(open_memstream(&cell, &size));
    cell_write(memory, safe ? safe : name);
    free(safe);
    return must(fclose(memory) == 0 ? cell : NULL);
}

static const char *stack_cell(struct events *events, struct reading *reading, uint32_t stack)
{
    char **cell = must(addr_map_put(&events->stacks, stack));
    if (!*cell)
        *cell = cell_of(events, stack ? line_of(reading, stack)->name : "");
    return *cell;
}

static const char *scope_cell(struct events *events, const struct reading *reading, uint32_t scope)
{
    char **cell = must(addr_map_put(&events->scopes, scope));
    if (!*cell)
        *cell = cell_of(events, scope ? line_of_scope(reading, scope)->name : "");
    return *cell;
}

/* These write a comma and a cell at `at`, and return the new end. */
static char *add_number(char *at, uint64_t number)
{
    *at = ',';
    return put_number(at + 1, number);
}

static char *add_word(char *at, const char *word)
{
    *at = ',';
    return stpcpy(at + 1, word);
}

static char *begin_row(char *at, const struct reading *reading, const char *kind,
                       const struct account *account)
{
    at = add_word(add_number(at, export_now(reading)), kind);
    if (!account)
        return stpcpy(at, ",,,,,");
    at = add_word(at, memory_words[account->memory]);
    at = account->device == NO_DEVICE ? add_word(at, "-1") : add_number(at, account->device);
    at = add_number(at, account->bytes[account_main_level(account)]);
    at = add_number(at, account->bytes[LEVEL_LIVE]);
    return add_number(at, account->bytes[LEVEL_HELD]);
}

static void write_row(const struct events *events, const char *middle, const char *line,
                      const char *scope)
{
    const char *pieces[] = {events->process, middle, line, ",", scope, "\n"};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        fputs_unlocked(pieces[i], events->file);
}

/* A free's row gets its block's size, owner and line, so that the rows of a line add up. */
static void put_event(struct events *events, struct reading *reading, const struct item *item)
{
    struct event event = item->event;
    if (item->change.sign < 0) {
        const struct site *site = &reading->trace.ledger->sites[item->change.block.site];
        event.size = item->change.block.size;
        event.stack = site->stack;
        event.scope = site->scope;
        event.owner = site->owner;
    }
    char middle[MIDDLE_BYTES];
    char *at = begin_row(middle, reading, event_kind_words[event.kind], item->change.account);
    at = add_number(add_number(at, event.addr), event.size);
    at = add_word(add_word(at, owner_words[event.owner]), via_words[event.via]);
    const uint64_t rest[] = {!!(event.flags & FLAG_HIT), event.tid, event.stream, event.dur_ns,
                             event.wait_ns};
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        at = add_number(at, rest[i]);
    stpcpy(at, ",");
    write_row(events, middle, stack_cell(events, reading, event.stack),
              scope_cell(events, reading, event.scope));
}

static void put_summary(const struct events *events, const struct reading *reading)
{
    for (uint32_t i = 0; i < reading->trace.ledger->account_count; i++) {
        char middle[MIDDLE_BYTES];
        stpcpy(begin_row(middle, reading, "summary", reading->trace.ledger->accounts[i]),
               ",0,0,,,0,0,0,0,0,");
        write_row(events, middle, "", "");
    }
}

static void put_process(struct reading *reading, void *context)
{
    struct events *events = context;
    events->process = cell_of(events, reading->process->label);
    struct item item;
    for (enum item_kind kind; (kind = export_next(events->export, reading, &item)) > ITEM_END;) {
        if (export_now(reading) < events->export->from_ns)
            continue;
        if (kind == ITEM_EVENT)
            put_event(events, reading, &item);
        else
            put_summary(events, reading);
    }
    free(events->process);
    export_free_names(&events->stacks);
    export_free_names(&events->scopes);
    export_note_gaps(reading);
}

bool export_events(FILE *file, void *export)
{
    struct events events = {export, file, isatty(fileno(file)), .stacks = ADDR_MAP_OF(char *),
                            .scopes = ADDR_MAP_OF(char *)};
    fputs("process,t_ns,ev,mem,dev,used_bytes,live_bytes,held_bytes,"
          "addr,size,owner,via,hit,tid,stream,dur_ns,wait_ns,line,scope\n",
          file);
    return run_analyse_in_order(events.export->run, put_process, &events);
}

bool export_lifetimes(FILE *file, void *context)
{
    const struct export *export = context;
    struct plan_csv plan = {0};
    struct plan_origin origin = {0};
    bool read = plan_blocks_read(&plan, &origin, export->run, export->device);
    if (read) {
        log_info("these are the lifetimes of %s on device %d", origin.process->label,
                 origin.device);
        if (origin.gap_count)
            log_error("%s is partly in summary; the export lacks the blocks of those stretches",
                      origin.process->name);
        fputs("id,lower,upper,size\n", file);
        FOR_EACH (block, &plan.blocks)
            fprintf(file, "%td,%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\n", block - plan.blocks.items,
                    block->lower, block->upper, block->size);
    }
    plan_csv_clear(&plan);
    return read;
}
