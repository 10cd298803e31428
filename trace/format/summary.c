#include "trace/format/summary.h"

#include "base/units.h"
#include "trace/format/summary_lines.h"

struct writing {
    struct text_buffer *out;
    const struct ledger *ledger;
    uint64_t t_ns;
    uint64_t lines;
};

static void put(struct writing *writing, enum summary_line_kind kind, const void *line)
{
    fields_write(writing->out, &summary_layouts[kind], line);
    writing->lines++;
}

void format_gap(struct text_buffer *out, uint64_t t_ns, enum gap_reason reason)
{
    fields_write(out, &summary_layouts[LINE_GAP], &(struct gap_line){t_ns, reason});
}

static void put_moment(struct writing *writing, const struct account *account, int of,
                       const struct moment *moment)
{
    put(writing, LINE_MOMENT, &(struct moment_line){*moment, account->device, account->memory, of});
}

static void put_kept(struct writing *writing, enum kept_kind as, const struct event *event,
                     uint64_t code_bytes)
{
    put(writing, LINE_KEPT, &(struct kept_line){*event, code_bytes, as});
}

static void put_account(struct writing *writing, const struct account *account)
{
    put(writing, LINE_ACCOUNT, &(struct account_line){writing->t_ns, *account});
    for (int level = 0; level < LEVELS; level++)
        if (account_peak(account, level))
            put_moment(writing, account, level, &account->peaks[level]);
    if (account->contexts_made)
        put_kept(writing, KEPT_FIRST_CONTEXT, &account->first_context, 0);
    if (account->failures)
        put_kept(writing, KEPT_FAILURE, &account->failure, 0);
    if (account->usages) {
        put_kept(writing, KEPT_USAGE, &account->usage, 0);
        put_moment(writing, account, MOMENT_OF_USAGE, &account->at_usage);
    }
}

static struct site_name name_of(const struct ledger *ledger, const struct site *site)
{
    const struct account *account = ledger->accounts[site->account];
    return (struct site_name){
        {site->stack, site->scope, site->level, site->owner, site->via, site->flags},
        account->device,
        account->memory,
    };
}

static void put_site(struct writing *writing, const struct site *site)
{
    struct site_line line = {.name = name_of(writing->ledger, site),
                             .t_ns = writing->t_ns,
                             .live = site->live,
                             .tally = site->tally};
    for (int level = 0; level < LEVELS; level++)
        line.at_peak[level] = site_at_peak(writing->ledger, site, level);
    put(writing, LINE_SITE, &line);
}

static void put_blocks(struct writing *writing, const struct account *account)
{
    for (int level = 0; level < BLOCK_LEVELS; level++) {
        struct block_line line;
        for (size_t cursor = 0; account_next_block(account, level, &cursor, &line.block);) {
            line.name = name_of(writing->ledger, &writing->ledger->sites[line.block.site]);
            put(writing, LINE_BLOCK, &line);
        }
    }
}

void format_draft(struct text_buffer *out, const struct ledger *ledger, enum summary_kind kind)
{
    struct writing writing = {out, ledger, ledger->t_ns, 0};
    for (uint32_t i = 0; i < ledger->account_count; i++)
        put_account(&writing, ledger->accounts[i]);

    size_t cursor = 0;
    for (const struct live_context *context; (context = addr_map_next(&ledger->contexts, &cursor));)
        put_kept(&writing, KEPT_CONTEXT, &context->made, context->code_bytes);

    for (uint32_t i = 0; i < ledger->site_count; i++)
        if (ledger->sites[i].changed)
            put_site(&writing, &ledger->sites[i]);
    for (uint32_t i = 0; kind != SUMMARY_TOTALS && i < ledger->account_count; i++)
        put_blocks(&writing, ledger->accounts[i]);

    put(&writing, LINE_SUMMARY,
        &(struct closing_line){writing.t_ns, writing.lines, ledger->events, ledger->steps,
                               ledger->unmatched, kind});
}

void format_summary(struct text_buffer *out, struct ledger *ledger, uint64_t t_ns,
                    enum summary_kind kind)
{
    ledger->t_ns = max_u64(ledger->t_ns, t_ns);
    format_draft(out, ledger, kind);
    for (uint32_t i = 0; i < ledger->site_count; i++)
        ledger->sites[i].changed = false;
}
