#include "tools/live/terminal.h"

#include <curses.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "tools/live/interrupt.h"

enum {
    LIST_DIVISOR = 3, /* the list takes up to a third of the rows */
    GROWS_PAIR = 1,
    REDRAW_KEY = 'L' - '@',
};

/* Most answers come within this, and are drawn together. */
#define SETTLE_NS (50 * NS_PER_MS)

struct view {
    struct survey *survey;
    struct screen screen;
    int sort;
    bool has_picked;
    struct control_address picked; /* it stays picked when the order changes */
    long picked_index, first_listed, detail_scroll, detail_rows;
};

static long clamp(long value, long most)
{
    return value < 0 || most < 0 ? 0 : value < most ? value : most;
}

static attr_t attributes_of(enum row_style style)
{
    return style == ROW_HEADING      ? A_BOLD
           : style == ROW_GROWS      ? COLOR_PAIR(GROWS_PAIR)
           : style == ROW_NO_FIGURES ? A_DIM
                                     : A_NORMAL;
}

/* Draws the screen's rows from `first` on, until the terminal's row `end`, and clears them. */
static int draw_rows(struct screen *screen, long first, int y, int end, attr_t more)
{
    for (size_t i = first; i < screen->rows.count && y < end; i++, y++) {
        attrset(attributes_of(screen->rows.items[i].style) | more);
        mvhline(y, 0, ' ', COLS);
        mvaddstr(y, 0, screen->rows.items[i].text);
    }
    screen_clear(screen);
    return y;
}

static void pick(struct view *view, long index)
{
    view->picked_index = clamp(index, (long)view->survey->all.count - 1);
    view->has_picked = view->survey->all.count > 0;
    if (view->has_picked)
        view->picked = view->survey->all.items[view->picked_index].address;
}

static void sort_and_follow(struct view *view)
{
    struct survey *survey = view->survey;
    screen_sort(survey->all.items, survey->all.count, view->sort);
    long index = view->picked_index;
    FOR_EACH (process, &survey->all)
        if (view->has_picked && memcmp(&process->address, &view->picked, sizeof view->picked) == 0)
            index = process - survey->all.items;
    pick(view, index);
}

static int draw_list(struct view *view)
{
    struct screen *screen = &view->screen;
    long count = (long)view->survey->all.count, shown = clamp(LINES / LIST_DIVISOR + 1, count);
    long first = clamp(clamp(view->first_listed, view->picked_index), count - shown);
    view->first_listed = first =
        view->picked_index < first + shown || !shown ? first : view->picked_index - shown + 1;
    screen_add_heading(screen);
    int y = draw_rows(screen, 0, 0, LINES - 1, A_NORMAL);
    for (long i = first; i < first + shown; i++) {
        screen_add_process(screen, &view->survey->all.items[i]);
        y = draw_rows(screen, 0, y, LINES - 1, i == view->picked_index ? A_REVERSE : A_NORMAL);
    }
    return y;
}

static void draw(struct view *view)
{
    struct screen *screen = &view->screen;
    size_t count = view->survey->all.count;
    screen->columns = COLS;
    sort_and_follow(view);
    erase();
    int y = draw_list(view) + 1;
    if (count)
        screen_add_detail(screen, &view->survey->all.items[view->picked_index]);
    else
        screen_add(screen, ROW_PLAIN, NO_PROCESSES, view->survey->pids.count ? "those" : "yours");
    view->detail_rows = LINES - 1 - y;
    long hidden = (long)screen->rows.count - view->detail_rows;
    view->detail_scroll = clamp(view->detail_scroll, hidden);
    draw_rows(screen, view->detail_scroll, y, LINES - 1, A_NORMAL);

    screen_add(screen, ROW_PLAIN, " q quit   Up/Down pick (%ld of %zu)   Left/Right sort (%s)%s",
               view->picked_index + (count > 0), count, sort_words[view->sort],
               hidden > 0 ? "   PgUp/PgDn more" : "");
    draw_rows(screen, 0, LINES - 1, LINES, A_REVERSE);
    refresh();
}

static void pick_by_key(struct view *view, long index)
{
    pick(view, index);
    view->detail_scroll = 0;
}

/* False to quit. */
static bool handle_key(struct view *view, int key)
{
    if (key == KEY_UP || key == 'k')
        pick_by_key(view, view->picked_index - 1);
    else if (key == KEY_DOWN || key == 'j')
        pick_by_key(view, view->picked_index + 1);
    else if (key == KEY_HOME || key == KEY_END)
        pick_by_key(view, key == KEY_HOME ? 0 : (long)view->survey->all.count);
    else if (key == KEY_RIGHT || key == '>' || key == 's')
        view->sort = (view->sort + 1) % SORTS;
    else if (key == KEY_LEFT || key == '<')
        view->sort = (view->sort + SORTS - 1) % SORTS;
    else if (key == KEY_NPAGE || key == ' ')
        view->detail_scroll += view->detail_rows;
    else if (key == KEY_PPAGE)
        view->detail_scroll -= view->detail_rows;
    else if (key == REDRAW_KEY)
        clearok(curscr, TRUE);
    sort_and_follow(view);
    return key != 'q';
}

static void watch(struct view *view, uint64_t period_ns)
{
    for (uint64_t due_ns = 0; !interrupt_has_come();) {
        if (clock_now_ns() >= due_ns) {
            due_ns = clock_now_ns() + min_u64(period_ns, INT64_MAX);
            survey_ask(view->survey);
            survey_wait(view->survey, clock_now_ns() + SETTLE_NS);
            redrawwin(stdscr); /* naming a line may have printed a warning */
        }
        for (int key; (key = getch()) != ERR;)
            if (!handle_key(view, key))
                return;
        draw(view);
        if (interrupt_has_come() || survey_poll(view->survey, due_ns, STDIN_FILENO) & ~POLLIN)
            return;
    }
}

bool terminal_run(struct survey *survey, struct screen style, int sort, uint64_t period_ns)
{
    interrupt_catch();
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    bool can_draw = terminal && tigetstr("cup");
    if (can_draw) {
        cbreak();
        noecho();
        curs_set(0);
        keypad(stdscr, TRUE);
        nodelay(stdscr, TRUE);
        const char *no_color = getenv("NO_COLOR");
        if (!(no_color && *no_color) && start_color() == OK && use_default_colors() == OK)
            init_pair(GROWS_PAIR, COLOR_RED, -1);
        watch(&(struct view){survey, style, sort, .has_picked = false}, period_ns);
    }
    if (terminal) {
        endwin();
        delscreen(terminal);
    }
    if (!can_draw)
        log_error("can't draw on a terminal of type \"%s\"; try TERM=xterm, or --once",
                  getenv("TERM") ? getenv("TERM") : "");
    return can_draw;
}
