#include "trace/format/summary.h"

#include "base/units.h"
#include "trace/format/summary_lines.h"

struct summary {
    struct text_buffer *out;
    const struct ledger *ledger;
    uint64_t t_ns;
    uint64_t lines;
};

static void put(struct summary *summary, enum summary_line_kind kind, const void *line)
{
    fields_write(summary->out, &summary_layouts[kind], line);
    summary->lines++;
}

void format_gap(struct text_buffer *out, uint64_t t_ns, enum gap_reason reason)
{
    fields_write(out, &summary_layouts[LINE_GAP], &(struct gap_line){t_ns, reason});
}

static void put_moment(struct summary *summary, const struct account *account, int of,
                       const struct moment *moment)
{
    put(summary, LINE_MOMENT, &(struct moment_line){*moment, account->device, account->memory, of});
}

static void put_kept(struct summary *summary, enum kept_kind as, const struct event *event,
                     uint64_t code_bytes)
{
    put(summary, LINE_KEPT, &(struct kept_line){*event, code_bytes, as});
}

static void put_account(struct summary *summary, const struct account *account)
{
    put(summary, LINE_ACCOUNT, &(struct account_line){summary->t_ns, *account});
    for (int level = 0; level < LEVELS; level++)
        if (account_peak(account, level))
            put_moment(summary, account, level, &account->peaks[level]);
    if (account->contexts_made)
        put_kept(summary, KEPT_FIRST_CONTEXT, &account->first_context, 0);
    if (account->failures)
        put_kept(summary, KEPT_FAILURE, &account->failure, 0);
    if (account->usages) {
        put_kept(summary, KEPT_USAGE, &account->usage, 0);
        put_moment(summary, account, MOMENT_OF_USAGE, &account->at_usage);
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

static void put_site(struct summary *summary, const struct site *site)
{
    struct site_line line = {.name = name_of(summary->ledger, site),
                             .t_ns = summary->t_ns,
                             .live = site->live,
                             .tally = site->tally};
    for (int level = 0; level < LEVELS; level++)
        line.at_peak[level] = site_at_peak(summary->ledger, site, level);
    put(summary, LINE_SITE, &line);
}

static void put_part(struct summary *summary, const struct part *part)
{
    const struct ledger *ledger = summary->ledger;
    struct part_line line = {name_of(ledger, &ledger->sites[part->site]), part->label,
                             .live = part->live};
    for (int level = 0; level < LEVELS; level++)
        line.at_peak[level] = part_at_peak(ledger, part, level);
    put(summary, LINE_PART, &line);
}

static void put_blocks(struct summary *summary, const struct account *account)
{
    for (int level = 0; level < BLOCK_LEVELS; level++) {
        struct block_line line;
        for (size_t cursor = 0; account_next_block(account, level, &cursor, &line.block);) {
            line.name = name_of(summary->ledger, &summary->ledger->sites[line.block.site]);
            line.label = line.block.part ? summary->ledger->parts[line.block.part - 1].label : 0;
            put(summary, LINE_BLOCK, &line);
        }
    }
}

void format_summary_preview(struct text_buffer *out, const struct ledger *ledger,
                            enum summary_kind kind)
{
    struct summary summary = {out, ledger, ledger->t_ns, 0};
    for (uint32_t i = 0; i < ledger->account_count; i++)
        put_account(&summary, ledger->accounts[i]);

    size_t cursor = 0;
    for (const struct live_context *context; (context = addr_map_next(&ledger->contexts, &cursor));)
        put_kept(&summary, KEPT_CONTEXT, &context->made, context->code_bytes);

    for (uint32_t i = 0; i < ledger->site_count; i++)
        if (ledger->sites[i].changed)
            put_site(&summary, &ledger->sites[i]);
    for (uint32_t i = 0; i < ledger->part_count; i++)
        if (ledger->parts[i].changed)
            put_part(&summary, &ledger->parts[i]);
    for (uint32_t i = 0; kind != SUMMARY_TOTALS && i < ledger->account_count; i++)
        put_blocks(&summary, ledger->accounts[i]);

    put(&summary, LINE_SUMMARY,
        &(struct closing_line){summary.t_ns, summary.lines, ledger->events, ledger->steps,
                               ledger->unmatched, kind});
}

void format_summary(struct text_buffer *out, struct ledger *ledger, uint64_t t_ns,
                    enum summary_kind kind)
{
    ledger->t_ns = max_u64(ledger->t_ns, t_ns);
    format_summary_preview(out, ledger, kind);
    for (uint32_t i = 0; i < ledger->site_count; i++)
        ledger->sites[i].changed = false;
    for (uint32_t i = 0; i < ledger->part_count; i++)
        ledger->parts[i].changed = false;
}
