/* Records the events of a full trace again under a limit, on their own clock, as the writer would.
 *
 *     rerecord FULL OUT LIMIT [ask=N] [pause=N] [unpause=N] [kill=N]...
 *
 * Each action happens after that many events. `kill` leaves the files as they are. Prints how often
 * the splice was written. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "trace/read/reader.h"
#include "trace/record/refresh.h"

static struct trace full;
static struct output output;
static struct journal journal;
static struct refresh refresh = {.journal = &journal, .output = &output};
static unsigned splices;

static void settle(void)
{
    bool has_worked = false;
    journal_tick(&journal, full.ledger->t_ns);
    for (; refresh_poll(&refresh, refresh.asked, full.ledger->t_ns); has_worked = true)
        usleep(100);
    splices += has_worked;
}

static void sync_output(void)
{
    while (!output_sync(&output, UINT64_MAX))
        continue;
}

static void act(char **actions)
{
    for (char **action = actions; *action; action++) {
        if (strtoull(strchr(*action, '=') + 1, NULL, 10) != full.ledger->events)
            continue;
        if (**action == 'k') {
            sync_output();
            printf("%u\n", splices);
            fflush(stdout);
            _exit(0);
        }
        if (**action == 'a')
            refresh.asked++;
        else
            journal_set_reason(&journal, GAP_PAUSE, **action == 'p', full.ledger->t_ns);
        settle();
    }
}

int main(int count, char **arguments)
{
    static struct reader *reader;
    struct read_error error = {"usage: rerecord FULL OUT LIMIT [ACTION=N]..."};
    if (count < 4 || !parse_size(arguments[3], &journal.limit_bytes) ||
        !(reader = reader_open(arguments[1], &full, 1, &error))) {
        log_error("%s", error.text);
        return 2;
    }
    journal.ledger = ledger_create();
    journal.catalog = &full.catalog;
    journal.text = &output.text;
    journal.submitted_bytes = &output.submitted_bytes;
    window_init(&journal.window, journal.limit_bytes);
    journal_begin(&journal);
    output_start(&output, arguments[2]);
    for (struct item item; reader_next(reader, &item, &error) == ITEM_EVENT;) {
        journal_write_catalog(&journal);
        journal_event(&journal, &item.event);
        settle();
        act(arguments + 4);
    }
    journal_end(&journal, &full.end);
    while (!output_finish(&output))
        continue;
    refresh_finish(&refresh, &full.end);
    while (refresh.dump.busy)
        eventcount_wait_while(&refresh.dump.idle, &refresh.dump.busy, NS_PER_S);
    printf("%u\n", splices);
    return 0;
}
