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

struct events {
    const struct export *export;
    FILE *file;
    bool is_terminal;
    struct addr_map scopes; /* of the process being read: id to line */
};

static void put_name(const struct events *events, const char *name, char after)
{
    char *safe = events->is_terminal ? text_safe(name) : NULL;
    cell_write(events->file, safe ? safe : name);
    putc(after, events->file);
    free(safe);
}

static const char *scope_name(struct events *events, const struct reading *reading, uint32_t scope)
{
    const struct line **known = must(addr_map_put(&events->scopes, scope));
    if (!*known)
        *known = line_of_scope(reading, scope);
    return scope ? (*known)->name : "";
}

static void begin_row(const struct events *events, const struct reading *reading, const char *kind,
                      const struct account *account)
{
    put_name(events, reading->process->label, ',');
    fprintf(events->file, "%" PRIu64 ",%s,", export_now(reading), kind);
    if (account)
        fprintf(events->file, "%s,%d,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",",
                memory_words[account->memory], account->device,
                account->bytes[account_main_level(account)], account->bytes[LEVEL_LIVE],
                account->bytes[LEVEL_HELD]);
    else
        fputs(",,,,,", events->file);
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
    begin_row(events, reading, event_kind_words[event.kind], item->change.account);
    fprintf(events->file,
            "%" PRIu64 ",%" PRIu64 ",%s,%s,%d,%" PRIu32 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",",
            event.addr, event.size, owner_words[event.owner], via_words[event.via],
            !!(event.flags & FLAG_HIT), event.tid, event.stream, event.dur_ns, event.wait_ns);
    put_name(events, event.stack ? line_of(reading, event.stack)->name : "", ',');
    put_name(events, scope_name(events, reading, event.scope), '\n');
}

static void put_summary(const struct events *events, const struct reading *reading)
{
    for (uint32_t i = 0; i < reading->trace.ledger->account_count; i++) {
        begin_row(events, reading, "summary", reading->trace.ledger->accounts[i]);
        fputs("0,0,,,0,0,0,0,0,,\n", events->file);
    }
}

static void put_process(struct reading *reading, void *context)
{
    struct events *events = context;
    struct item item;
    for (enum item_kind kind; (kind = export_next(events->export, reading, &item)) > ITEM_END;) {
        if (export_now(reading) < events->export->from_ns)
            continue;
        if (kind == ITEM_EVENT)
            put_event(events, reading, &item);
        else
            put_summary(events, reading);
    }
    addr_map_clear(&events->scopes);
    export_note_gaps(reading);
}

bool export_events(FILE *file, void *export)
{
    struct events events = {export, file, isatty(fileno(file)), ADDR_MAP_OF(void *)};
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
